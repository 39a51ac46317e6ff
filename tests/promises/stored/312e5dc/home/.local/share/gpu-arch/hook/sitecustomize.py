"""Hooks the pip of every Python that has this file's folder on PYTHONPATH.

gpu-arch copies this file out as `sitecustomize.py`. Even Python 2 runs it there.
"""

import sys


def _main():  # type: () -> None
    here = __file__[: __file__.rfind("sitecustomize") - 1]
    try:
        if sys.version_info[0] >= 3:  # noqa: UP036
            __import__("_gpu_arch_user_hook").install_unless_hooked()
    except Exception:
        pass

    # Python runs only one sitecustomize, and this one stands before any other.
    if here not in sys.path:
        return
    sys.path[:] = [folder for folder in sys.path if folder != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if __name__ == "sitecustomize":
    _main()
