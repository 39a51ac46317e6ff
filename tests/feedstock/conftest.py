import pytest

from gpu_arch.cli import main
from tests.conftest import Finished


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs `gpu-arch` in this process, and outside any recipe's tests."""
    monkeypatch.delenv("PREFIX", raising=False)
    monkeypatch.delenv("PKG_NAME", raising=False)

    def run(*arguments):
        code = main(list(map(str, arguments)))
        return Finished(arguments, code, *capsys.readouterr())

    return run
