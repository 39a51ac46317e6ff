import pytest

DRIVER_NOT_LOADED, NVML_MISMATCH, CUDA_MISMATCH, CUDA_STUB = 9, 18, 803, 34


@pytest.fixture
def detect(gpu_arch):
    def found(env, *flags):
        done = gpu_arch("detect", "--json", *flags, env=env)
        assert done.returncode == (2 if done.json["status"] == "error" else 0)
        gpus = ",".join(gpu["capability"] for gpu in done.json["gpus"])
        kinds = ",".join(problem["kind"] for problem in done.json["problems"])
        return done.json["status"], gpus, done.json["driver"], kinds

    return found


@pytest.mark.parametrize(
    ("gpus", "faults", "expected"),
    [
        ("8.6", {}, ("found", "8.6", "12.8", "")),
        ("12.0,6.1", {}, ("found", "12.0,6.1", "12.8", "")),
        ("", {}, ("no-gpu", "", "12.8", "no-device")),
        ("", {"nvml": None, "cuda": None}, ("no-gpu", "", None, "no-driver,no-driver")),
        ("", {"nvml": None, "cuda": CUDA_STUB}, ("no-gpu", "", None, "no-driver,no-driver")),
        ("6.1,lost,8.6", {}, ("found", "6.1,8.6", "12.8", "lost")),
        ("denied,8.6", {}, ("found", "8.6", "12.8", "")),
        ("denied", {"cuda": None}, ("no-gpu", "", "12.8", "no-device")),
        ("lost", {"cuda": None}, ("error", "", "12.8", "lost")),
        (
            "8.6",
            {"nvml": NVML_MISMATCH, "cuda": CUDA_MISMATCH},
            ("error", "", None, "mismatch,mismatch"),
        ),
        ("8.6", {"nvml": DRIVER_NOT_LOADED, "cuda": None}, ("error", "", None, "failed")),
        ("8.7", {"nvml": None}, ("found", "8.7", "12.8", "")),
        ("8.7", {"nvml": DRIVER_NOT_LOADED}, ("found", "8.7", "12.8", "")),
        ("8.6", {"nvml": "crash"}, ("found", "8.6", "12.8", "")),
    ],
)
def test_what_the_driver_libraries_say(detect, driver, gpus, faults, expected):
    assert detect(driver(gpus, "12.8", **faults)) == expected


def test_a_hang_ends_at_the_time_limit(detect, driver):
    hung = {**driver("8.6", nvml="hang", cuda="hang"), "GPU_ARCH_TIMEOUT": "0.5"}
    assert detect(hung) == ("error", "", None, "timeout")


def test_the_cuda_library_is_asked_when_nvml_hangs(detect, driver):
    assert detect({**driver("8.6", nvml="hang"), "GPU_ARCH_TIMEOUT": "3"})[:2] == ("found", "8.6")


@pytest.mark.parametrize("visible", ["", "-1", "MIG-0a1b"])
def test_hidden_gpus_still_count(detect, driver, visible):
    assert detect({**driver("8.6", nvml=None), "CUDA_VISIBLE_DEVICES": visible})[1] == "8.6"


def test_the_detected_driver_counts_for_an_override_only_if_its_gpus_are_here(detect, driver):
    machine = driver("6.1,12.0", "12.8")
    assert detect({**machine, "GPU_ARCH_OVERRIDE": "12.0"})[:3] == ("override", "12.0", "12.8")
    assert detect({**machine, "GPU_ARCH_OVERRIDE": "9.0"})[:3] == ("override", "9.0", None)
    assert detect({**machine, "GPU_ARCH_DRIVER": "12.2"})[:3] == ("found", "6.1,12.0", "12.2")


def test_a_full_override_does_not_touch_the_driver(detect, driver, tmp_path):
    machine = driver("8.6", log=tmp_path / "log")
    assert detect(machine, "--gpu", "61", "--driver", "12.9")[:3] == ("override", "6.1", "12.9")
    assert not (tmp_path / "log").exists()


def test_the_terminal_shows_each_gpu_and_the_driver(gpu_arch, driver):
    lines = gpu_arch("detect", env=driver("6.1", "12.8")).stdout.splitlines()
    assert lines[1].split() == ["Fake", "GPU", "61", "6.1", "Pascal"]
    assert lines[2] == "Driver: CUDA 12.8"


def test_what_is_newer_than_the_tables_is_said_and_stops_nothing(gpu_arch):
    done = gpu_arch("detect", "--json", "--gpu", "14.0", "--driver", "990.10")
    assert (done.returncode, done.json["driver"]) == (0, None)
    assert "by the GPUs alone" in done.said[0]
    assert "GPU 14.0 is newer than this gpu-arch" in done.said[1]
