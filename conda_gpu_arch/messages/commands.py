"""The conda commands that we suggest."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from conda.base.context import context
from conda.models.channel import Channel

from conda_gpu_arch.host import flag, native_subdir
from gpu_arch.locations import redact
from gpu_arch.policy.conda.records import Record
from gpu_arch.terminal import command_line


def spec_of(record: Record, with_build: bool) -> str:
    return f"{record.name}={record.version}" + (f"={record.build}" if with_build else "")


def conda_command(verb: str, prefix: str, specs: Iterable[str], channels: Iterable[Any]) -> str:
    """A command for this environment and platform, with the channels of the present one."""
    words = ["conda", verb, *_environment_options(prefix)]
    if verb == "create" and context.subdir != native_subdir():
        words += ["--platform", context.subdir]
    return command_line([*words, *_channel_options(channels), *specs])


def _environment_options(prefix: str) -> list[str]:
    if prefix == context.root_prefix:
        return ["-n", "base"]
    folder, name = os.path.split(prefix)
    return ["-n", name] if folder in context.envs_dirs else ["-p", prefix]


def _channel_options(channels: Iterable[Any]) -> list[str]:
    """None are needed where the channels are those of `.condarc`."""
    used, configured = _names_of(channels), _names_of(context.channels)
    # conda adds the command line's channels to the configured ones, so the flags tell of those.
    if not flag("channel") and not flag("override_channels") and used in ([], configured):
        return []
    options = ["--override-channels"]
    for name in used:
        options += ["-c", redact(name)]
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


def without_credentials(text: str, channels: Iterable[Any]) -> str:
    """A solver's report, with each channel's URL in its redacted form."""
    for channel in channels:
        for url in Channel(channel).urls(with_credentials=True):
            base_url = url.rpartition("/")[0] + "/"  # less the subdir
            text = text.replace(base_url.rstrip("/"), redact(base_url).rstrip("/"))
    return text
