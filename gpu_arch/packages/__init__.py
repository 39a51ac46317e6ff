"""Identify builds by their file names, metadata and specs, and match them to an interpreter."""
