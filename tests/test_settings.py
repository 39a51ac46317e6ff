import pytest

from gpu_arch.base.settings import Value, load_settings, read_host_settings
from gpu_arch.errors import InputError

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
        FILE.replace("our", "Jos\xe9's").encode("cp1252"),
        FILE.replace("override = ", "[gpu-arch]\nGPU_ARCH_OVERRIDE: ").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(configure, tmp_path, saved):
    configure(saved)
    settings = load_settings()
    assert (*map(str, settings.gpus), str(settings.driver)) == ("6.1", "12.0", "12.8")
    assert settings.catalogs == (str(tmp_path / "site.json"),)


def test_a_published_catalog_is_a_url_or_a_path_from_the_files_folder(configure, tmp_path):
    configure(b"catalog_url = https://example.org:8443/catalog.json  # ours\n")
    assert load_settings().catalog_url == "https://example.org:8443/catalog.json"
    configure(b"catalog_url = catalog.json\n")
    assert load_settings().catalog_url == str(tmp_path / "catalog.json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("overide = 6.1", "one of override"),
        ("mode = loud", "not a mode"),
        ("schema = 2", "upgrade"),
    ],
)
def test_a_mistake_names_its_line(configure, line, cause):
    configure(f"\n{line}\n".encode("latin-1"))
    with pytest.raises(InputError, match=f"gpu-arch.conf, line 2: .*{cause}"):
        load_settings()


def test_the_probing_deadline_is_a_setting(configure, monkeypatch):
    assert load_settings().probe_timeout == 20
    configure(b"probe_timeout = 5\n")
    assert load_settings().probe_timeout == 5
    monkeypatch.setenv("GPU_ARCH_PROBE_TIMEOUT", "0.5")
    assert load_settings().probe_timeout == 0.5


@pytest.mark.parametrize(
    ("content", "mode", "mode_with_gpus_named"),
    [
        (b"overide = 6.1", "off", "filter"),
        (b"override = 6.1\nschema = 2", "off", "filter"),
        (b"abc\0\0\0", "off", "filter"),
        (b"override = banana", "off", "filter"),
        (b"driver = banana", "off", "off"),
        (b"mode = of", "off", "off"),
        (b"override = 6.1\ntimout = 5", "filter", "filter"),
        (b"timeout = soon", "filter", "filter"),
    ],
)
def test_a_host_is_warned_of_a_faulty_file_and_does_not_filter_on_a_guess(
    configure, monkeypatch, content, mode, mode_with_gpus_named
):
    configure(content)
    settings, warning, mistake = read_host_settings()
    assert (settings.mode, mistake) == (mode, None)
    assert "gpu-arch.conf" in warning
    assert ("Nothing is filtered" in warning) == (mode == "off")
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "7.0")
    assert read_host_settings().settings.mode == mode_with_gpus_named


def test_a_host_is_handed_a_malformed_variable_with_the_sound_settings(configure, monkeypatch):
    configure(b"override = 6.1")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "banana")
    settings, warning, mistake = read_host_settings()
    assert (str(*settings.gpus), warning) == ("6.1", None)
    assert str(mistake).startswith("GPU_ARCH_DRIVER: ")


def test_off_silences_every_mistake_in_a_host(monkeypatch):
    monkeypatch.setenv("GPU_ARCH_CONFIG", "missing.conf")
    monkeypatch.setenv("GPU_ARCH_DRIVER", "banana")
    assert "missing.conf is not a file" in read_host_settings().warning
    monkeypatch.setenv("GPU_ARCH_MODE", "off")
    settings, warning, mistake = read_host_settings()
    assert (settings.mode, warning, mistake) == ("off", None, None)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be"])
def test_a_file_with_no_mark_of_its_encoding_keeps_its_letters(configure, encoding):
    configure("catalog = /home/José\n".encode(encoding))
    assert load_settings().catalogs == ("/home/José",)
