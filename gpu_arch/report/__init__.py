"""Every message about a flaw, a choice or a refusal, and every command that we advise.

A message has at most three short lines, in the user's words. Targets and kinds of evidence come
from `words.details`, and are added only for a user who asks for them with `--verbose`.
"""
