"""Requirements in; a set that works, or the reason that there is none, out."""
