"""Store what is known about published builds: rules for projects, and rows of measurements."""
