"""What is known about published builds, and how to find out about the rest."""
