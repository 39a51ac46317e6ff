"""Writing and removing the files through which pip comes to be hooked."""
