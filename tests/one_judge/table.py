"""The scenarios, and how to tell which action an installer took."""

from pathlib import Path

import pytest
import yaml

SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_text())
_SORTS = {"channel", "locked", "asks"}


def scenarios(key=None):
    """Parametrize a test by the scenarios that have one of `_SORTS`, or else none of them."""
    chosen = [one for one in SCENARIOS if _SORTS & one.keys() == {key} - {None}]
    assert chosen
    return pytest.mark.parametrize("scenario", chosen, ids=lambda scenario: scenario["name"])


def action_of(taken, said, plain):
    """`taken` is None after a failure, and `plain` is what the installer takes without us."""
    if taken is None:
        return "refuse" if "GPU_ARCH_MODE=warn" in said else said
    if taken != plain:
        return "retry"
    return "warn" if "gpu-arch: warning" in said.lower() else "accept"
