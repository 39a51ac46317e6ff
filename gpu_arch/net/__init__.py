"""Reads indexes, channels and remote files, with pip's connection settings."""
