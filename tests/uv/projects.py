"""Small uv projects, and what lies in their folders."""

PROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = [%s]\n'
)


def write_project(folder, dependencies="", more=""):
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "pyproject.toml"
    file.write_text(PROJECT.replace("app", folder.name) % dependencies + more)
    return file


def files_in(folder):
    """The bytes of each file. An environment stands for its packages."""
    files = {}
    for path in sorted(folder.iterdir()):
        if path.name == ".venv":
            files[path.name] = sorted(one.name for one in path.glob("lib/*/*/*.dist-info"))
        elif path.is_file():
            files[path.name] = path.read_bytes()
        elif path.name not in ("uv-cache", "home"):
            files[path.name] = files_in(path)
    return files
