"""The kinds of flaw. Each is one pure function, listed in `judge.KINDS`."""
