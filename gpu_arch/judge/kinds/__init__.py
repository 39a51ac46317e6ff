"""The kinds of flaw. Each is one pure function, listed in the `KINDS` of its module."""
