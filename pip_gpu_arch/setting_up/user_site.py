"""Hooks the pip of every Python that has this file's folder on PYTHONPATH.

gpu-arch copies this file out as `sitecustomize.py`. Even Python 2 runs it there.
"""


def _main():  # pragma: no cover (coverage may have started before this file)
    # type: () -> None
    import os
    import sys

    here = os.path.dirname(__file__)
    try:
        # coverage measures an imported module, but not a text that is run.
        with open(os.path.join(here, "_gpu_arch_user_hook.py"), "rb") as file:
            exec(file.read(), {})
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


if __name__ == "sitecustomize":  # pragma: no cover
    _main()
