"""The conda plugin, and the commands for feedstocks."""
