"""Commands for those who publish conda packages. They need neither conda nor a GPU."""
