"""A build in a solver's index. Making conda's record of each one would take as long as a solve."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any


class IndexRecord:
    """Reads like a `PackageRecord`. All but `depends` comes from `describe`, when first asked."""

    def __init__(
        self, depends: Sequence[str], describe: Callable[[Any], Mapping[str, Any]], native: Any
    ) -> None:
        self.depends = depends
        #: The solver's own object for this build.
        self.native = native
        self._describe = describe

    @cached_property
    def _fields(self) -> Mapping[str, Any]:
        return {"constrains": (), **self._describe(self.native)}

    def __getattr__(self, field: str) -> Any:
        if field.startswith("_") or field not in self._fields:
            raise AttributeError(field)
        self.__dict__.update(self._fields)
        return self._fields[field]

    def get(self, field: str, default: Any) -> Any:
        return self._fields.get(field, default)
