# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code="var-annotated"
# What the central hook has beyond `startup.py`. This too is compiled at every start of a Python.
import os
import sys


class _VenvFinder:
    def __init__(self, *orders):
        self.orders = orders

    def find_spec(self, name, path=None, target=None):
        if name != "venv" and name != "virtualenv.run.session":
            return None
        inherit = {}
        try:
            with open(self.orders[0], "rb") as file:
                exec(file.read(), inherit)
            return inherit["find_spec"](name, path, self, *self.orders[1:])
        except Exception:
            return None


def install_for_venvs(inherit, link_name, line, log):
    if "_VenvFinder" not in [type(finder).__name__ for finder in sys.meta_path]:
        sys.meta_path.insert(1, _VenvFinder(inherit, link_name, line, log))
    # A user's site-packages that exists only for the link is kept off the path, as it was before.
    user = getattr(sys.modules["site"], "USER_SITE", "")
    if user in sys.path and os.listdir(user) == [link_name]:
        sys.path.remove(user)
