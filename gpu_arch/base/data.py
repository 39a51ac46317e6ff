"""Locates the folder where gpu-arch keeps a user's hook, catalog and toolkits."""


def data_folder() -> str:
    from platformdirs import user_data_dir

    return user_data_dir("gpu-arch", appauthor=False)
