"""Says where an interpreter finds its packages. It runs with -S, in a Python of any age.

`site` would run the environment's .pth and .start files and sitecustomize, and has no switch to
read the paths alone. So its functions that run code are replaced before it starts.
"""

import json
import os
import site
import sys
import sysconfig


def _add_folder(folder, known_paths=None, *args, **kwargs):  # type: ignore[no-untyped-def]
    if not os.path.isdir(folder):
        return known_paths
    folders.append(folder)
    for name in sorted(os.listdir(folder)):
        if name.endswith(".pth") and os.path.isfile(os.path.join(folder, name)):
            try:
                with open(os.path.join(folder, name), "rb") as file:
                    lines = file.read().decode("utf-8-sig", "replace").splitlines()
            except OSError:
                continue
            paths = [line for line in lines if line.strip() and not line.startswith("#")]
            paths = [line for line in paths if not line.startswith(("import ", "import\t"))]
            folders.extend(os.path.join(folder, line.rstrip()) for line in paths)
    return known_paths


folders = []  # type: list[str]
site.addsitedir = _add_folder  # type: ignore[assignment]
if hasattr(site, "StartupState"):  # from Python 3.15 on, `main` goes through this class (PEP 829)
    site.StartupState.addsitedir = staticmethod(_add_folder)
site.execsitecustomize = site.execusercustomize = lambda: None
site.main()

# sysconfig chose its prefix and its layout before `site` found the virtual environment.
base_prefix = getattr(sys, "base_prefix", sys.prefix)
prefixes = {"base": sys.prefix, "platbase": sys.prefix}
if sys.prefix != base_prefix and os.name != "nt":
    own_site = sysconfig.get_path("purelib", "posix_prefix", prefixes)
else:
    own_site = sysconfig.get_path("purelib", vars=prefixes)
marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
answer = {
    "executable": sys.executable,
    "version": list(sys.version_info[:3]),
    "platform": sysconfig.get_platform(),
    "prefix": sys.prefix,
    "base_prefix": base_prefix,
    "folders": folders,
    "site": own_site,
    "user_site": site.getusersitepackages() if site.ENABLE_USER_SITE else "",
    "is_managed": sys.prefix == base_prefix and os.path.isfile(marker),
}
print("\ngpu-arch " + json.dumps(answer))
