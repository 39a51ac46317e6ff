"""Which packages have a rule. Every install asks this, so it loads neither builds nor model."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any

from gpu_arch.errors import InputError
from gpu_arch.files import read_text
from gpu_arch.names import PYPI, normalize

SCHEMA = 1
DATA = os.path.join(os.path.dirname(__file__), "data")
RULES = os.path.join(DATA, "projects.json")


def parse_document(text: str, path: str) -> dict[str, Any]:
    """The JSON in a catalog file, if it is in a format that we know."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the catalog {path} is not JSON ({error}); build it again") from None
    schema = document.get("schema") if isinstance(document, dict) else None
    if type(schema) is not int or schema < 1:
        raise InputError(f'{path} is not a catalog: it lacks "schema": {SCHEMA}')
    if schema > SCHEMA:
        raise InputError(f"the catalog {path} has schema {schema}; upgrade gpu-arch to read it")
    return dict(document)


def covered_names(ecosystem: str, catalogs: Sequence[str] = ()) -> frozenset[str]:
    """The packages that are filtered, by the shipped rules and those in a site's catalogs."""
    names: set[str] = set()
    for path in (RULES, *catalogs):
        rules = parse_document(read_text(path), path).get("projects", {})
        try:
            listed = [name for rule in rules.values() for name in rule.get(ecosystem, ())]
            names.update(normalize(name) if ecosystem == PYPI else name for name in listed)
        except (AttributeError, TypeError):
            raise InputError(f'the catalog {path} has malformed "projects"') from None
    return frozenset(names)
