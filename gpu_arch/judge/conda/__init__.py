"""Judges conda's records, and searches for a solution without flaws. It imports no solver."""
