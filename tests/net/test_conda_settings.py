"""A site's channels, as the real conda and micromamba report them."""

import base64
import os
import ssl

import pytest

from gpu_arch.errors import InputError
from gpu_arch.net.channel import run_rattler
from gpu_arch.net.conda_settings import CondaSettings
from tests.net.test_pip_settings import certificates  # noqa: F401
from tests.support.conda import conda_with_plugin
from tests.support.hosts import conda_prefix
from tests.support.packages import conda_package

SITE = """
channels: [both] #!final
channel_priority: strict
channel_alias: https://me:secret@127.0.0.1:9/t/token
custom_channels: {near: "https://127.0.0.1:9/elsewhere"}
custom_multichannels: {both: [first, "https://you:other@127.0.0.1:9/second"]}
default_channels: [main]
"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CONDA_CHANNEL_ALIAS", "CONDA_DEFAULT_CHANNELS", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)

    def write(tool, text):
        if tool == "conda":
            monkeypatch.setenv("CONDA_EXE", str(conda_with_plugin() / "bin" / "conda"))
        else:
            monkeypatch.setenv("PATH", str(conda_prefix("micromamba", "micromamba") / "bin"))
        (tmp_path / ".conda" / "condarc.d").mkdir(parents=True)
        (tmp_path / ".conda" / "condarc.d" / "site.yml").write_text(text)

    return write


@pytest.mark.parametrize("tool", ["conda", "micromamba"])
def test_the_whole_configuration_is_followed(configure, tmp_path, tool):
    configure(tool, SITE)
    if tool == "conda":  # mamba has no `#!final`
        (tmp_path / ".condarc").write_text("channels: [mine]")
    settings = CondaSettings()
    alias = "https://me:secret@127.0.0.1:9/t/token"
    assert (settings.channels, settings.channel_priority) == (("both",), "strict")
    assert settings.addresses_of("both") == [
        f"{alias}/first",
        "https://you:other@127.0.0.1:9/second",
    ]
    assert settings.addresses_of("defaults") == [f"{alias}/main"]
    assert settings.addresses_of("conda-forge") == [f"{alias}/conda-forge"]
    assert settings.addresses_of("near/label/x") == ["https://127.0.0.1:9/elsewhere/near/label/x"]


def test_a_configuration_that_conda_cannot_read_is_not_replaced_by_defaults(monkeypatch):
    monkeypatch.setenv("CONDA_EXE", "false")
    with pytest.raises(InputError, match="cannot read conda's configuration"):
        CondaSettings()


def test_with_neither_tool_only_variables_count(configure, tmp_path, monkeypatch):
    (tmp_path / ".condarc").write_text("channels: [mine]")
    monkeypatch.setenv("CONDA_CHANNELS", "a,b")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "file:///site")
    settings = CondaSettings()
    assert (settings.channels, settings.addresses_of("a")) == (("a", "b"), ["file:///site/a"])


@pytest.mark.parametrize("ssl_verify", ["{}/ca.pem", "{}/authorities", "false", "true"])
def test_the_sites_certificate_and_netrc_are_used(
    configure,
    serve,
    certificates,  # noqa: F811
    tmp_path,
    ssl_verify,
):
    import rattler

    def demand_password(handler):
        wanted = "Basic " + base64.b64encode(b"me:secret").decode()
        if handler.headers.get("Authorization") != wanted:
            handler.reply(401)
            return True
        return False

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / "site.pem")
    conda_package(tmp_path / "channels" / "site", "foo", "1")
    url = serve(tmp_path / "channels", tls=context, fault=demand_password).url
    configure("micromamba", f"ssl_verify: {ssl_verify.format(certificates)}")
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password secret\n")

    variables = dict(os.environ)
    gateway = rattler.Gateway(tmp_path / "cache", client=CondaSettings().client())
    assert dict(os.environ) == variables
    query = gateway.query([f"{url}/site"], ["linux-64"], ["foo"])
    if ssl_verify == "true":
        with pytest.raises(Exception, match="request"):
            run_rattler(query)
    else:
        assert [record.name.normalized for record in run_rattler(query)[0]] == ["foo"]
