"""Check from files on disk whether an environment's libraries load. Start at `inspection`."""
