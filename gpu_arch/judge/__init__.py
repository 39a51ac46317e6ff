"""Which builds to set aside, and what to tell the user. Both hosts call this."""
