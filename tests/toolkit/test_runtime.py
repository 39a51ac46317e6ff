"""What is linked against a toolkit of ours loads without the build's variables."""

import os
import sys

from gpu_arch.base.settings import load_settings
from gpu_arch.context import Context
from gpu_arch.toolkit.building import CudaBuild


def test_a_library_finds_the_runtime_that_it_was_linked_to(fetched, run, monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_ARCH_OVERRIDE", "7.0")
    monkeypatch.setenv("LDFLAGS", "-Wl,--no-as-needed")
    build = CudaBuild(Context.create(load_settings()), None, [], os.environ)
    link = "gcc -shared -x c /dev/null $LDFLAGS -lcudart -o op.so"
    run("sh", "-c", link, env=build.variables, cwd=tmp_path).check_returncode()
    program = "import ctypes; ctypes.CDLL('./op.so'); print(open('/proc/self/maps').read())"
    maps = run(sys.executable, "-c", program, cwd=tmp_path).stdout
    assert f"{fetched.resolve()}/targets/" in maps
