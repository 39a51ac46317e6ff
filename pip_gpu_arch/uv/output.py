"""Reads what uv prints. No other module knows its wording."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpu_arch.base.names import normalize

#: A line of a dry run, or of a compiled file.
_PIN = (
    r"(?m)^(?: [+~] )?(?P<name>\w[\w.-]*)(?:\[[^]]*\])?"
    r"(?:==(?P<version>[^\s;\\]+)(?: \(from (?P<source>\S+)\))?| @ (?P<url>\S+))"
)
_NO_EXTRA = r"The package `([\w.-]+)[^`]*` does not have an extra named `([^`]+)`"
_FAILED_BUILD = (
    r"Failed to (?:download and )?build `(?:(?P<name>[\w.-]+)(?:==| @ ))?"
    r"|The build backend returned an error|Failed to resolve requirements from `"
)
_ENVIRONMENT = r"(?m)^(?:Using Python \S+|Would \w+ (?:project|script)) environment at: (.+?)\r?$"
_NO_PROJECT = r"No `project` table found|No `pyproject.toml` found|is marked as unmanaged"
WOULD_DOWNLOAD = "Would download"
_TERMINAL_CODE = r"\x1b\[[0-9;?]*[A-Za-z]"


class UvPin(NamedTuple):
    name: str
    version: str
    #: Where it comes from, if that is not an index.
    url: str = ""


class Answer(NamedTuple):
    """The outcome and the output of one run of uv."""

    succeeded: bool
    output: str = ""
    errors: str = ""

    @classmethod
    def of_recording(cls, code: int, recorded: bytes | bytearray) -> Answer:
        """Build an answer from what the user saw. Join the lines, which uv wraps for a terminal."""
        text = re.sub(_TERMINAL_CODE, "", recorded.decode(errors="replace"))
        return cls(code == 0, "", " ".join(text.split()))

    @property
    def cause(self) -> str:
        """The line that says why it failed."""
        lines = [line.strip(" ×") for line in self.errors.splitlines() if line.strip()]  # noqa: RUF001
        errors = [line for line in lines if line.startswith("error: ")]
        return (errors or lines[-1:] or ["it gave no reason"])[0].removeprefix("error: ")

    @property
    def has_no_solution(self) -> bool:
        return "No solution found" in self.errors

    def blames(self, name: str) -> bool:
        """Tell whether an error names a package."""
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", self.errors))

    @property
    def pinned_builds(self) -> list[str]:
        """The packages that an error names with a local version."""
        return re.findall(r"([\w.-]+)(?:\{[^}]*\})?==[\w.]+\+", self.errors)

    @property
    def has_no_project(self) -> bool:
        return bool(re.search(_NO_PROJECT, self.errors))

    def extras_lacking(self, name: str) -> frozenset[str]:
        warnings = re.findall(_NO_EXTRA, self.errors)
        return frozenset(extra for package, extra in warnings if normalize(package) == name)

    # A dry run.

    @property
    def would_download(self) -> bool:
        """Whether uv would fetch anything. It counts a wheel that it built before as a download."""
        return WOULD_DOWNLOAD in self.errors

    @property
    def would_lock(self) -> bool:
        return bool(re.search(r"Would (create|update) lockfile", self.errors))

    @property
    def lock(self) -> str | None:
        match = re.search(r"(?m) lockfile at: (.+?)\r?$", self.errors)
        return match[1] if match else None

    @property
    def removed(self) -> set[str]:
        return set(map(normalize, re.findall(r"(?m)^ - ([\w.-]+)", self.errors)))

    @property
    def environment(self) -> str | None:
        """The environment's path. `uv pip` leaves it out for the working folder's `.venv`."""
        match = re.search(_ENVIRONMENT, self.errors)
        return match[1] if match else None

    @property
    def names_only_interpreter(self) -> bool:
        """Whether uv names no environment, as when it installs into a target or a prefix."""
        return " interpreter at: " in self.errors

    @property
    def python(self) -> str:
        """The Python version, like `3.12`, or empty if uv has not named it."""
        match = re.search(r"(?m)^Using \w+ (3\.\d+)", self.errors)
        return match[1] if match else ""

    @property
    def locations(self) -> list[str]:
        """The folders that `uv pip show` names."""
        return list(dict.fromkeys(re.findall(r"(?m)^Location: (.+?)\r?$", self.output)))

    @property
    def version(self) -> tuple[int, ...]:
        """The version that `uv --version` prints."""
        return tuple(map(int, re.findall(r"\d+", self.output)[:3]))

    # Builds from source.

    @property
    def built(self) -> set[str]:
        return set(map(normalize, re.findall(r"\bBuilt ([\w.-]+)(?:==| @ )", self.errors)))

    @property
    def has_failed_build(self) -> bool:
        return not self.succeeded and bool(re.search(_FAILED_BUILD, self.errors))

    @property
    def unmet_builds(self) -> set[str]:
        """The packages that an error names for a failed build, or with a local version."""
        failed = re.findall(r"Failed to (?:download and )?build `([\w.-]+)==", self.errors)
        return set(map(normalize, [*failed, *self.pinned_builds]))

    def lacks_for_build(self, name: str) -> bool:
        """Tell whether a build's own requirements failed, with a package among the causes."""
        _, _, causes = self.errors.partition("Failed to resolve requirements from")
        return self._replace(errors=causes).blames(name)

    def has_run(self, package: str) -> bool:
        """Tell whether a build's output has a path inside that package."""
        return bool(re.search(rf"site-packages[/\\]{re.escape(package)}[/\\]", self.errors))


def pins_in(text: str) -> dict[str, UvPin]:
    pins = {}
    for match in re.finditer(_PIN, text):
        name = normalize(match["name"])
        pins[name] = UvPin(name, match["version"] or "", match["source"] or match["url"] or "")
    return pins
