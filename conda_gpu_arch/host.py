"""Reads the running conda command. conda has no public way to ask for these, or to set them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from conda.base.context import context
from conda.models.channel import Channel

#: The word after one of these is no spec, even if it reads like one.
_TAKE_A_NAME = ("-n", "--name", "-p", "--prefix", "-c", "--channel")


def native_subdir() -> str:
    """Return this machine's platform, whichever one conda has been told to solve for."""
    return str(context._native_subdir())


def flag(name: str) -> Any:
    """Return an argument of the running command, or False if it was not given."""
    return context._argparse_args.get(name) or False


@contextmanager
def no_update_notice() -> Iterator[None]:
    with context._override("notify_outdated_conda", False):
        yield


def spec_files() -> list[str]:
    files = flag("file") or ()
    return [files] if isinstance(files, str) else list(files)  # `conda env` takes only one


def typed_options() -> list[str] | None:
    """Return the user's words other than the verb and the specs. None if they cannot be told."""
    verb, specs, words = flag("cmd"), list(flag("packages") or ()), sys.argv[1:]
    if not specs or words[:1] != [verb]:
        return None
    for start in range(1, len(words)):
        end = start + len(specs)
        if words[start:end] == specs and words[start - 1] not in _TAKE_A_NAME:
            return words[1:start] + words[end:]
    return None


def options_for(prefix: str, channels: Iterable[Any] = ()) -> list[str]:
    """Return the options that name an environment, and any channels other than `.condarc`'s."""
    folder, name = os.path.split(prefix)
    if prefix == context.root_prefix:
        options = ["-n", "base"]
    else:
        options = ["-n", name] if folder in context.envs_dirs else ["-p", prefix]
    if context.dry_run:
        options.append("--dry-run")

    # conda adds the command line's channels to the configured ones, so only the flags show them.
    used, configured = _names_of(channels), _names_of(context.channels)
    if flag("channel") or flag("override_channels") or used not in ([], configured):
        options.append("--override-channels")
        for channel in used:
            options += ["-c", channel]
    return options


def _names_of(channels: Iterable[Any]) -> list[str]:
    names = []
    for channel in map(Channel, channels):
        name = channel.canonical_name
        # conda calls any server's `pkgs/main` by the name `defaults`, which leads elsewhere.
        if channel.base_url and channel.base_url not in Channel(name).base_urls:
            name = channel.base_url
        names.append(name)
    return list(dict.fromkeys(names))
