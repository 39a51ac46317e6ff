"""What the user is told about a solution, and the commands that we offer."""
