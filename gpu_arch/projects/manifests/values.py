"""Parses TOML and YAML into tables that check the type of each value as it is read."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

from gpu_arch.base.files import read_text
from gpu_arch.base.workspace import load_toml
from gpu_arch.errors import InputError

_T = TypeVar("_T")
_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "text"}


class Table:
    """A table in a file. A missing key reads as empty, and a wrong type raises InputError."""

    def __init__(self, values: dict[str, Any], path: str, where: str = "") -> None:
        self.values = values
        self.path = path
        self._where = where

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def origin(self, key: str) -> str:
        return f"{self.path}, {self._where}{key}"

    def text(self, key: str) -> str:
        return self._get(key, str)

    def flag(self, key: str) -> bool:
        return self.values.get(key) is True

    def is_text(self, key: str) -> bool:
        return isinstance(self.values.get(key), str)

    def items(self, key: str) -> list[Any]:
        return self._get(key, list)

    def texts(self, key: str) -> list[str]:
        return [self._checked(value, key, str) for value in self.items(key)]

    def table(self, key: str) -> Table:
        return self.nested(key, self._get(key, dict))

    def expanded(self, key: str, field: str) -> Table:
        """Return a table that may be written as just the text of one field."""
        if self.is_text(key):
            return self.nested(key, {field: self.text(key)})
        return self.table(key)

    def tables(self, key: str) -> list[Table]:
        """Return a list of tables. A single table counts as a list of one."""
        if isinstance(self.values.get(key), dict):
            return [self.table(key)]
        return [self.nested(key, value) for value in self.items(key)]

    def nested(self, key: str, value: object) -> Table:
        """Wrap a value that was found under `key` as a table."""
        return Table(self._checked(value, key, dict), self.path, f"{self._where}{key}.")

    def _get(self, key: str, kind: type[_T]) -> _T:
        value = self.values.get(key, "")
        # In YAML, a key with nothing after it has the empty text as its value.
        if value == "":
            return kind()
        return self._checked(value, key, kind)

    def _checked(self, value: object, key: str, kind: type[_T]) -> _T:
        if isinstance(value, str) and "\0" in value:
            raise InputError(f"{self.origin(key)}: it holds a NUL character; correct the file")
        if not isinstance(value, kind):
            raise InputError(f"{self.origin(key)}: expected {_KINDS[kind]}; correct the file")
        return value


def read_toml(path: str) -> Table:
    return parse_toml(path, read_text(path))


def parse_toml(path: str, text: str) -> Table:
    return Table(load_toml(path, text), path)


def parse_yaml(path: str, text: str) -> Table:
    """Parse YAML with all values as text, so that `3.10` stays as it was typed."""
    import yaml

    try:
        document = yaml.load(text, yaml_loader())
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or type(error).__name__
        raise InputError(f"{where}: this is not valid YAML ({cause}); correct it") from None
    if not isinstance(document, dict):
        return Table({}, path)
    return Table(document, path)


@cache
def yaml_loader() -> Any:
    """Return the PyYAML loader that reads every value as text."""
    import yaml

    if not yaml.__with_libyaml__:
        return yaml.BaseLoader

    # Locks run to megabytes, so libyaml parses. But its composer overflows the C stack on deep
    # nesting, where the one in Python raises RecursionError.
    class TextOnlyLoader(yaml.composer.Composer, yaml.CBaseLoader):
        def __init__(self, stream: str) -> None:
            yaml.CBaseLoader.__init__(self, stream)
            yaml.composer.Composer.__init__(self)

    return TextOnlyLoader
