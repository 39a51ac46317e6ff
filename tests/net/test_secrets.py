import pytest

from gpu_arch import cli
from gpu_arch.base.locations import redact, url_filename
from gpu_arch.errors import InputError, describe
from tests.support.packages import torch_wheel

PASSWORDS = [f"hun{character}ter2" for character in "'\"/@#?% :"]
PASSWORDS += ["hun'\"/@#?% ter2", "hun@a/ter2", "hun@a.bc/ter2", "hun/a?b=ter2", "hun://ter2"]
ADDRESSES = [
    "https://example.org/simple",
    "https://example.org",
    "http://127.0.0.1:8080/x-1.whl#sha256=00",
    "http://[::1]:8080/a@b/x.whl",
    "https://mirror/x.whl",
    "git+https://example.org/repo.git@v1.2",
    "git+ssh://example.org:22/repo@feature/x#egg=repo",
    "git+https://forge/repo@main",
]


@pytest.mark.parametrize("address", ADDRESSES)
def test_credentials_go_and_the_address_stays(address):
    assert redact(address) == address
    passwords = [*PASSWORDS, "123/ter2", "123#ter2", "123?ter2", "/ter2"]
    users = [f"{user}:{password}" for user in ("me", "me@example.org") for password in passwords]
    for credentials in [*users, "token"]:
        assert redact(address.replace("//", f"//{credentials}@")) == address


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("https://example.org/t/ter2/main/noarch", "https://example.org/main/noarch"),
        ("https://example.org/t/ter2", "https://example.org"),
        ("https://example.org/x.whl?by=a@b.org/c&key=ter2", "https://example.org/x.whl"),
        ("https://to/ken@example.org/x.whl", "https://example.org/x.whl"),
        ("https://example.org/@scope/x.whl", "https://example.org/@scope/x.whl"),
        ("https://me:hunter2", "https://me"),
        ("/data/t/me@site/what?.whl", "/data/t/me@site/what?.whl"),
        ("file:///data/t/me@site/x.whl", "file:///data/t/me@site/x.whl"),
    ],
)
def test_tokens_and_queries_go_and_paths_stay(value, shown):
    assert redact(value) == shown


def test_a_file_name_holds_no_credentials():
    assert url_filename("https://me:hun?ter2@example.org/x%2B1.whl?a=b/c") == "x+1.whl"
    assert url_filename("https://me:hunter2@example.org") == "example.org"


@pytest.mark.parametrize("password", PASSWORDS[:10])
def test_scan_never_prints_a_password(tmp_path, serve, capsys, password):
    wheel = torch_wheel(tmp_path, "2.0", "maxwell_to_hopper")
    (tmp_path / "damaged.whl").write_bytes(wheel.read_bytes()[:-30])
    server = serve(tmp_path)
    url = server.url.replace("//", f"//me:{password}@")
    for arguments in (
        [f"{url}/{wheel.name}"],
        [f"{url}/{wheel.name}", "--json"],
        [f"{url}/damaged.whl"],
        [f"{url}/missing.whl"],
        [f"{url}/x.whl", "--offline"],
        [f"git+{url}/repo@main"],
        [str(wheel), f"--index-url={url}"],
    ):
        cli.main(["scan", *arguments])
        said = "".join(capsys.readouterr())
        assert server.url in said or "damaged.whl" in said
        assert "hun" not in said.replace(str(tmp_path), "")
        assert "ter2" not in said


def test_an_unexpected_error_is_described_without_its_data():
    with pytest.raises(ValueError, match="hunter2") as data:
        int("hunter2")
    with pytest.raises(AttributeError) as code:
        "hunter2".missing()
    assert describe(data.value) == f"ValueError (at net/test_secrets.py:{data.tb.tb_lineno})"
    assert "no attribute 'missing'" in describe(code.value)
    assert describe(InputError("say so")) == "say so"
