import pytest

from gpu_arch.errors import InputError
from gpu_arch.settings import Value, load_settings

FILE = "# our cluster\nschema = 1\noverride = 6.1, 12.0\ndriver = 12.8\ncatalog = site.json\n"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.delenv("GPU_ARCH_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return (tmp_path / "gpu-arch.conf").write_bytes


def test_flags_beat_variables_which_beat_files(configure, monkeypatch):
    configure(b"override = 6.1\ndriver = 11.8\nmode = warn\n")
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "7.0")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "12.4")
    settings = load_settings({"override": Value("8.6", "--gpu")})
    assert (str(*settings.gpus), str(settings.driver), settings.mode) == ("8.6", "12.4", "warn")


def test_an_empty_variable_switches_off_what_a_file_sets(configure, monkeypatch):
    configure(b"override = 6.1\n")
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "")
    assert load_settings().gpus == ()


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode(),
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.encode("utf-16-le"),
        FILE.replace("our", "Jos\xe9's").encode("cp1252"),
        FILE.replace("override = ", "[gpu-arch]\nGPU_ARCH_OVERRIDE: ").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(configure, tmp_path, saved):
    configure(saved)
    settings = load_settings()
    assert (*map(str, settings.gpus), str(settings.driver)) == ("6.1", "12.0", "12.8")
    assert settings.catalogs == (str(tmp_path / "site.json"),)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("overide = 6.1", "one of override"),
        ("mode = loud", "not a mode"),
        ("schema = 2", "upgrade"),
    ],
)
def test_a_mistake_names_its_line(configure, line, cause):
    configure(f"\n{line}\n".encode())
    with pytest.raises(InputError, match=f"gpu-arch.conf, line 2: .*{cause}"):
        load_settings()
