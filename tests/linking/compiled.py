"""Small libraries that link as torch, its extensions and NVIDIA's do, and a site to hold them."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support.hosts import conda_prefix

#: `c10::check(int)`, as it was, and as it is now.
OLD, NEW = "_ZN3c105checkEi", "_ZN3c105checkEl"
CUBLAS, JITLINK, CUSPARSE = "libcublas.so.11", "libnvJitLink.so.12", "libcusparse.so.12"
ONE, TWO = "numpy.core._multiarray_umath", "numpy._core._multiarray_umath"
MODULE = "onnxruntime/state.cpython-311-x86_64-linux-gnu.so"
CUBLAS_FOLDER = "nvidia/cublas/lib"
RUNTIME = "libcudart.so.12"
#: CUDA 12's, which no library here links: it gives an environment a runtime of its own.
RUNTIME_PATH = f"nvidia/cuda_runtime/lib/{RUNTIME}"


@cache
def library(name="", defines="", uses="", links=(), version="", source="", flags=()):
    """The bytes of a shared library. `links` holds pairs of a library's name and its bytes."""
    code = [f"int {symbol}(void) {{ return 1; }}" for symbol in defines.split()]
    for number, symbol in enumerate(uses.split()):
        code.append(f"int {symbol}(void); int use{number}(void) {{ return {symbol}(); }}")
    gcc = shutil.which("gcc") or conda_prefix("gcc", "gcc") / "bin" / "gcc"
    command = [gcc, "-shared", "-fPIC", "-nostdlib", "-Wl,--no-as-needed,-z,noseparate-code"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.c").write_text("\n".join([*code, source, ""]))
        Path(folder, "versions").write_text(f"{version} {{ global: *; }};")
        for linked, content in links:
            Path(folder, linked).write_bytes(content)
            command.append(f"./{linked}")
        if name:
            command.append(f"-Wl,-soname,{name}")
        if version:
            command.append("-Wl,--version-script,versions")
        subprocess.run([*command, *flags, "code.c", "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def named(name, defines="", **options):
    """A library as `links` takes it."""
    return name, library(name, defines, **options)


def rpath(*folders):
    return ("-Wl,--disable-new-dtags,-rpath," + ":".join(f"$ORIGIN/{one}" for one in folders),)


def runpath(*folders):
    return ("-Wl,--enable-new-dtags,-rpath," + ":".join(f"$ORIGIN/{one}" for one in folders),)


def constant(*texts):
    return "".join(f'const char text{n}[] = "{text}";' for n, text in enumerate(texts))


def torch_files(symbol):
    return {
        "torch/__init__.py": "import ctypes\nctypes.CDLL(__path__[0] + '/lib/libc10.so')\n",
        "torch/lib/libc10.so": library("libc10.so", symbol),
    }


def extension(symbol, *links):
    return library(uses=symbol, links=(named("libc10.so", symbol), *links))


def extension_files(top, symbol):
    """A package that imports torch, and then loads a library which needs `symbol` from it."""
    return {
        f"{top}/__init__.py": "import ctypes, torch\nctypes.CDLL(__path__[0] + '/_C.so')\n",
        f"{top}/_C.so": extension(symbol),
    }


def cublas():
    return named(CUBLAS, "cublasCreate", version=CUBLAS)


def links_cublas(flags=()):
    return library(uses="cublasCreate", links=(cublas(),), flags=flags)


def opens(*names):
    """A library with kernels, whose `run` says whether it could open one of some libraries."""
    attempts = " || ".join(f'dlopen("{name}", 2)' for name in names)
    return library(
        source='void *dlopen(const char *, int); __attribute__((section(".nv_fatbin"))) '
        f"const char kernels[8] = {{0}}; int run(void) {{ return {attempts}; }}"
    )


def numpy_module(*names):
    return library(uses="PyImport_ImportModule", source=constant(*names))


def install(site, name, version, files, requires=()):
    """Writes a package and its record, over whatever is there, as an installer does."""
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    files = {**files, f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""])}
    record = ""
    for path, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        Path(site, path).parent.mkdir(parents=True, exist_ok=True)
        Path(site, path).write_bytes(data)
        record += f"{path},,{len(data)}\n"
    Path(site, info, "RECORD").write_text(f"{record}{info}/RECORD,,\n")


def install_cublas(site):
    install(site, "nvidia-cublas-cu11", "11.11", {f"{CUBLAS_FOLDER}/{CUBLAS}": cublas()[1]})


def torch_with_cublas(site, requirement="nvidia-cublas-cu11"):
    main = library("libtorch_cuda.so", links=(cublas(),), flags=rpath(f"../../{CUBLAS_FOLDER}"))
    files = {**torch_files(NEW), "torch/lib/libtorch_cuda.so": main}
    files["torch/__init__.py"] += "ctypes.CDLL(__path__[0] + '/lib/libtorch_cuda.so')"
    files[RUNTIME_PATH] = library(RUNTIME)
    install(site, "torch", "2.7.1", files, [requirement])


def jitlink(minor, version=JITLINK):
    symbols = " ".join(f"__nvJitLinkCreate_12_{number}" for number in range(minor + 1))
    return named(JITLINK, symbols, version=version)


def torch_with_jitlink(site, preload=""):
    """As in the real wheels, only cuSPARSE links nvJitLink, and through a RUNPATH."""
    options = {"links": (jitlink(4),), "flags": runpath("../../nvjitlink/lib")}
    cusparse = named(CUSPARSE, uses="__nvJitLinkCreate_12_4", **options)
    main = library(links=(cusparse,), flags=rpath("../../nvidia/cusparse/lib"))
    program = f"import ctypes\n{preload}ctypes.CDLL('torch/lib/libtorch_cuda.so')"
    files = {"torch/__init__.py": program, "torch/lib/libtorch_cuda.so": main}
    install(site, "torch", "2.5.1", files)
    install(site, "nvidia-cusparse-cu12", "12.3", {f"nvidia/cusparse/lib/{CUSPARSE}": cusparse[1]})
    files = {f"nvidia/nvjitlink/lib/{JITLINK}": jitlink(4)[1]}
    install(site, "nvidia-nvjitlink-cu12", "12.4.127", files)


def install_build(site, name):
    defines = "run_on_gpu run" if name.endswith("-gpu") else "run"
    install(site, name, "1.20", {MODULE: library(defines=defines)})


def really(site, program, **variables):
    """The last line of the error with which a program ends, or "" if it runs."""
    command = [sys.executable, "-S", "-B", "-c", f"from ctypes import CDLL\n{program}"]
    done = subprocess.run(command, cwd=site, env=variables, capture_output=True, text=True)
    return done.stderr.splitlines()[-1] if done.returncode else ""
