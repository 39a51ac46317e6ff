import random

import pytest

from tests.fuzz.harnesses import HARNESSES, seeds


@pytest.mark.parametrize("name", HARNESSES)
def test_mutated_seeds_raise_only_our_own_errors(name, tmp_path):
    chance, found = random.Random(0), seeds(name, tmp_path)
    assert found
    for seed in found:
        HARNESSES[name](seed, tmp_path)
        for _ in range(25):
            at = chance.randrange(len(seed))
            HARNESSES[name](seed[:at] + chance.randbytes(2) + seed[at + 1 :], tmp_path)
