"""We read a wheel on a private index with the credentials and the trust that uv has."""

import base64
from pathlib import Path

import pytest

from tests.support.ecosystem import NEW, OLD
from tests.support.packages import torch_wheel
from tests.uv.projects import PROJECT

NAMED = "[[tool.uv.index]]\nname = 'corp'\nurl = '%s'\n"
EXPLICIT = NAMED + "explicit = true\n[tool.uv.sources]\ntorch = {index = 'corp'}\n"
VARIABLES = "UV_INDEX_CORP_USERNAME=me UV_INDEX_CORP_PASSWORD=p@ss "


def asks_for_password(handler):
    if handler.headers.get("Authorization") == f"Basic {base64.b64encode(b'me:p@ss').decode()}":
        return False
    handler.reply(401, WWW_Authenticate="Basic")
    return True


@pytest.fixture
def unmeasured(tmp_path):
    torch_wheel(tmp_path / "private", "3.0.0", OLD)
    torch_wheel(tmp_path / "private", "3.1.0", NEW)
    return tmp_path / "private"


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        (NAMED, VARIABLES + "uv sync"),
        (EXPLICIT, VARIABLES + "uv sync"),
        ("# %s", "uv venv; UV_DEFAULT_INDEX=http://me:p%40ss@$HOST/simple uv pip install torch"),
        (NAMED, "uv auth login http://$HOST --username me --password p@ss; uv sync"),
        (NAMED, "echo 'machine 127.0.0.1 login me password p@ss' > rc; NETRC=rc uv sync"),
    ],
)
def test_credentials(typed, serve, unmeasured, settings, line):
    index = serve(unmeasured, metadata=True, fault=asks_for_password)
    Path("pyproject.toml").write_text(PROJECT % '"torch"' + settings % index.index_url)
    done = typed(line, {"HOST": index.url.removeprefix("http://")})
    assert ("+ torch==3.0.0" in done.stderr, "p@ss" in done.stderr) == (True, False), done.stderr
