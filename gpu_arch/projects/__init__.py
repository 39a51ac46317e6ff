"""Projects' files: `manifests` reads them, `check` judges them, and `fix` edits them."""
