"""Filters uv, which has no hook: we ask what it would install, and then run it with constraints.

`dispatch.py` has the steps. Every `uv run` goes through it, so the modules that it imports at the
top import little: `arguments`, `program`, `output`, `question`, `signs`, `folders` and `pipes`.
"""
