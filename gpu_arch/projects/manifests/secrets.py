"""Keeps the passwords and tokens in users' files out of the output."""

from __future__ import annotations

import os
import re

from gpu_arch.base.locations import conceal, redact

PIP_VARIABLE = re.compile(r"\$\{(?P<name>[A-Z0-9_]+)\}")
SHELL_VARIABLE = re.compile(r"\$(?P<brace>\{)?(?P<name>\w+)(?(brace)\})", re.ASCII)

#: A URL ends at a space, unless that is in what looks like a password.
_URL = re.compile(r"(?<![\w+.-])[\w+.-]+://(?:[^\s/@:]*:[^@\n]{0,200}@)?\S*")
_CLOSING_PUNCTUATION = "\"',;]}"
#: Credentials in a URL whose scheme is mistyped or left out.
_BARE_CREDENTIALS = re.compile(r"(?<!\S)(?!\S*://)[^\s:]*:\S*@")
_PASSWORD_SETTING = re.compile(r"""\b(password["']? *= *)(?:"[^"]*"|'[^']*')""")


def expand_variables(text: str, pattern: re.Pattern[str] = PIP_VARIABLE) -> str:
    """Substitute environment variables, and have `redact` hide their values from now on."""

    def value_of(reference: re.Match[str]) -> str:
        value = os.environ.get(reference["name"])
        if not value:
            return reference[0]
        conceal(value, reference[0])
        return value

    return pattern.sub(value_of, text)


def shown(line: str) -> str:
    """Remove the credentials from a line, which may hold several URLs or be malformed."""
    line = _URL.sub(_redacted_url, line)
    line = _BARE_CREDENTIALS.sub("", line)
    return _PASSWORD_SETTING.sub(r'\1"****"', line)


def _redacted_url(match: re.Match[str]) -> str:
    url = match[0].rstrip(_CLOSING_PUNCTUATION)
    return redact(url) + match[0][len(url) :]
