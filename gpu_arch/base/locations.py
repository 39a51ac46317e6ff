"""Converts between paths and URLs, and hides the credentials in them."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote, urlsplit

from gpu_arch.errors import InputError

#: What follows the scheme and the credentials.
_ADDRESS = re.compile(
    r"(?P<host>\[[^]/@]*\]|[^/?#@:]*)(?P<port>:\d*)?(?P<path>/[^?#]*)?(?P<suffix>[?#].*)?",
    re.DOTALL,
)
_PARAMETERS = re.compile(r"[?#][\w.-]+=")
_NUMERIC_HOST = re.compile(r"\d+(\.\d+){3}|\[.*\]")
_SERVER = re.compile(r"([\w.-]+\.[a-z]{2,}|\d+(\.\d+){3}|localhost)/|[\w.-]+:\d", re.IGNORECASE)
_REPOSITORY_SCHEME = re.compile(r"(git|hg|svn|bzr)(\+\w+)?$|ssh$", re.IGNORECASE)
_CONDA_TOKEN = re.compile(r"/t/[^/]+")
#: A shorter value is not a secret, and would match unrelated text.
_SHORTEST_SECRET = 6
#: The values that variables have put into locations, and what to show in place of each.
_concealed: dict[str, str] = {}


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def url_filename(url: str) -> str:
    """Return the file name in a URL, without any part of its credentials."""
    path = _without_secrets(url).partition("#")[0].partition("?")[0]
    return unquote(path.rpartition("/")[2])


def local_path(location: str) -> str:
    """Convert a `file:` URL to a path. A path is returned as it is."""
    if not location.lower().startswith("file:"):
        return location
    from urllib.request import url2pathname

    location = _without_secrets(location)
    try:
        parts = urlsplit(location)
    except ValueError:
        raise InputError(f"{redact(location)!r} is not a valid URL; give the file's path") from None
    if parts.netloc in ("", "localhost"):
        return url2pathname(parts.path)
    return url2pathname(f"//{parts.netloc}{parts.path}")


def conceal(value: str, reference: str) -> None:
    """Have `redact` show a variable's value as `reference`, such as `${TOKEN}`.

    Some indexes take a token in the path, where nothing tells it from a folder's name. It then
    comes back in the address of every file, so it cannot be dropped where the file is read.
    """
    if len(value) >= _SHORTEST_SECRET:
        for spelling in (value, quote(value, errors="replace")):
            _concealed[spelling] = reference


def redact(value: str) -> str:
    """Return a URL or path that is safe to show, without credentials, tokens and query."""
    for secret in sorted(_concealed, key=len, reverse=True):
        value = value.replace(secret, _concealed[secret])
    return _without_secrets(value)


def _without_secrets(value: str) -> str:
    scheme, separator, rest = value.partition("://")
    if not separator or rest.startswith("/"):
        return value
    address = _without_credentials(rest, bool(_REPOSITORY_SCHEME.search(scheme)))
    address = _CONDA_TOKEN.sub("", address.partition("?")[0], count=1)
    return f"{scheme}://{address}"


def _without_credentials(rest: str, is_repository: bool) -> str:
    """Drop the text up to each `@` in turn, until what is left can only be an address.

    `urlsplit` will not do: users paste passwords unescaped, and it ends them at a `/`, `?` or `#`.
    """
    has_password = False
    while "@" in rest:
        if _is_address(rest, is_repository, has_password):
            return rest
        dropped, _, rest = rest.partition("@")
        has_password = has_password or ":" in dropped
    if _ADDRESS.fullmatch(rest):
        return rest
    # The text after the colon is not a port number, so it may be the start of a password.
    return rest.partition(":")[0]


def _is_address(text: str, is_repository: bool, has_password: bool) -> bool:
    """Return whether each `@` belongs to the path or the query. In doubt, return False."""
    match = _ADDRESS.fullmatch(text)
    if not match or not match["host"] or not match["path"]:
        return False
    suffix = match["suffix"] or ""
    if "@" in suffix and not _PARAMETERS.match(suffix):
        return False
    _, at_sign, revision = match["path"].partition("@")
    if not at_sign:
        return True
    if is_repository:
        return "@" not in revision and not _SERVER.match(revision)
    if _NUMERIC_HOST.fullmatch(match["host"]):
        return True
    # `name:123/abc@host` could be a host and its port, or a user and a password.
    return "." in match["host"] and not match["port"] and not has_password
