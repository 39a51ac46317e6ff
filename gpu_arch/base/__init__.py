"""What every part needs: settings, files, processes, names and the terminal."""
