"""Runs an environment's pip so that it sees, and can uninstall, only one other folder's packages.

The arguments are the folders to hide, the folder to show, and then pip's own. `-S` would hide them
too, but pip would then miss the environment's pip.conf.
"""

import glob
import os
import runpy
import sys
import sysconfig

hidden = sys.argv.pop(1).split(os.pathsep)
shown = sys.argv.pop(1)

# An environment without pip borrows the one that Python comes with.
sys.path += glob.glob(os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled", "pip-*"))
__import__("pip")

hidden.append(os.path.dirname(os.path.abspath(__file__)))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) not in hidden] + [shown]
runpy.run_module("pip", run_name="__main__", alter_sys=True)
