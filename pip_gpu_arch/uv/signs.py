"""Tells whether a command involves CUDA, without the driver and without the shipped catalog."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Sequence

from gpu_arch.base.data import data_folder
from gpu_arch.base.names import PYPI, normalize, required_name
from gpu_arch.base.settings import read_host_settings, written_value
from pip_gpu_arch.uv.folders import content_of, records_in
from pip_gpu_arch.uv.output import UvPin
from pip_gpu_arch.uv.question import Question, Trial

#: Every package that the shipped rules cover or build, which a test holds against them.
_CUDA_NAME = (
    r"cuda|-gpu|-cu\d\d|^nvidia-|^(bitsandbytes|causal-conv1d|ctranslate2|flash-attn|mamba-ssm|mmcv"
    r"|sgl(ang)?-kernel|tensorflow|torch(audio|codec|vision|-scatter)?|vllm|warp-lang"
    r"|xformers|xgboost)$"
)
#: The packages that may load libraries which they do not require.
_BORROWER = r"^ctranslate2$|^cupy-|-gpu$"
_CUDA_WORD = r"(?i)cuda|cublas|nvcc|\.cu\b|\btorch\b"
_BUILD_VARIABLES = ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_DEFINE")


def involves_cuda(question: Question, first: Trial) -> bool:
    """Tell whether the judge must see a command, or its builds may need our variables."""
    if not first.answer.succeeded:
        if first.answer.has_failed_build:
            is_named = bool(cuda_names(first.answer.unmet_builds))
            return is_named or bool(re.search(_CUDA_WORD, first.answer.errors))
        # A build like 2.8.0+cu126 is on its publisher's index.
        names = first.answer.pinned_builds
        if question.arguments.command == ("add",):  # a prebuilt source may be in its way
            names += re.findall(r"[a-z][\w-]+", first.answer.errors)
        return first.answer.has_no_solution and bool(cuda_names(names))
    if cuda_names(first.pins):
        return True

    # A requirement that is met already is not in the answer, and what meets it may not fit.
    may_name_one = any(question.sources()) or names_cuda(question)
    if question.reads_pip_table and may_name_one and has_cuda_package(question):
        return True

    if question.is_installing and _has_cuda_source(question, first.pins):
        return True
    if not question.configures_builds:
        return False
    if cuda_trees(first.pins.values()):
        return True
    # The answer does not tell an sdist from a wheel.
    return first.answer.would_download and (has_cuda_package(question) or _builds_cuda(question))


def names_cuda(question: Question) -> bool:
    """Tell whether the command line names a package that is for CUDA."""
    return bool(cuda_names(normalize(required_name(text)) for text in question.requirements))


def kept_borrowers(question: Question, requested: Iterable[str]) -> list[str]:
    """Name the installed packages that a request leads to, and that may need an install finished.

    An earlier run may have stopped, or uv may have removed the libraries that it added.
    """
    waiting = list(requested)
    records = records_in(question.environment_folders()) if waiting else {}
    if not any(re.search(_BORROWER, name) for name in records):
        return []
    reached = set()
    while waiting:
        name = normalize(waiting.pop())
        if name in records and name not in reached:
            reached.add(name)
            metadata = content_of(os.path.join(records[name], "METADATA"))
            waiting += re.findall(r"(?m)^Requires-Dist: ([\w.-]+)(?!.*\bextra ==)", metadata)
    return [name for name in reached if re.search(_BORROWER, name)]


def builds_losing_twin(question: Question, first: Trial) -> set[str]:
    """Name the GPU builds whose CPU twin a command may remove, and with it their shared files."""
    is_remove = question.arguments.command == ("remove",)
    if not question.is_installing or not (is_remove or first.answer.removed):
        return set()
    installed = records_in(question.folders())
    going = installed.keys() if is_remove else first.answer.removed
    return {f"{name}-gpu" for name in going} & installed.keys()


def has_installed_cuda(names: Collection[str], folders: Sequence[str]) -> bool:
    """Tell whether an install has brought CUDA code, or has changed an environment with some."""
    if cuda_names([*names, *records_in(folders)]):
        return bool(names)
    from pip_gpu_arch.hook.cuda_code import brings_cuda_code

    return brings_cuda_code(names, folders)


def cuda_names(names: Iterable[str]) -> list[str]:
    """Return the names that are CUDA packages. A site's or a newer catalog may add some."""
    names = list(names)
    found = [name for name in names if re.search(_CUDA_NAME, name)]
    if found or not names:
        return found
    has_newer = any(name.startswith("catalog-") for name in _our_data())
    if not has_newer and not written_value("catalog"):
        return []

    from gpu_arch.catalog.store import Catalog

    rules = Catalog(read_host_settings().settings.catalogs, warn=lambda _: None).rules
    return [name for name in names if rules.covering(PYPI, name)]


def cuda_trees(pins: Iterable[UvPin]) -> list[str]:
    """Return the local folders among some releases that may compile CUDA."""
    trees = []
    for pin in pins:
        if pin.url.startswith("file:") and not pin.url.endswith(".whl"):
            from gpu_arch.base.locations import local_path

            path = local_path(pin.url)
            if os.path.isdir(path) and may_compile_any([path]):
                trees.append(path)
    return trees


def may_compile_any(folders: Sequence[str]) -> bool:
    if not folders:
        return False
    from pip_gpu_arch.hook.cuda_code import may_compile_cuda

    return any(map(may_compile_cuda, folders))


def cached_releases(question: Question, names: Collection[str]) -> list[str]:
    """Return the folders `NAME/VERSION` in which uv's cache has the sdists of some packages.

    A dry run does not tell an sdist from a wheel. The layout is uv's own, so this is a hint.
    """
    default = os.path.join(os.getenv("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uv")
    if os.name == "nt":
        default = os.path.join(os.getenv("LOCALAPPDATA", ""), "uv", "cache")
    cache = [os.getenv("UV_CACHE_DIR") or default, *question.arguments.values("--cache-dir")][-1]
    folders = []
    for bucket in _inside(cache, "sdists-"):
        for index in (os.path.join(bucket, "pypi"), *_inside(os.path.join(bucket, "index"))):
            folders += [path for path in _inside(index) if os.path.basename(path) in names]
    return [release for folder in folders for release in _inside(folder)]


def _has_cuda_source(question: Question, names: Collection[str]) -> bool:
    """Tell whether uv's cache shows CUDA in the sdist of a package, or in a wheel built from it."""
    releases = cached_releases(question, names)
    if not releases:
        return False
    from pip_gpu_arch.hook.cuda_code import (
        has_kernel_sources,
        may_compile_cuda,
        wheel_has_cuda_code,
    )

    revisions = [path for release in releases for path in _inside(release)]
    wheels = [path for folder in revisions for path in _inside(folder) if path.endswith(".whl")]
    sources = [os.path.join(folder, "src") for folder in revisions]
    if not wheels:
        return any(map(may_compile_cuda, sources))
    compiled = [path for path in wheels if not path.endswith("-any.whl")]
    # A compiled wheel with no CUDA code may have been built without it.
    return bool(compiled) and (
        any(map(wheel_has_cuda_code, compiled)) or any(map(has_kernel_sources, sources))
    )


def _inside(folder: str, start: str = "") -> list[str]:
    if not os.path.isdir(folder) or not os.access(folder, os.R_OK):
        return []
    return [os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(start)]


def has_cuda_package(question: Question) -> bool:
    return bool(cuda_names(records_in(question.environment_folders())))


def _builds_cuda(question: Question) -> bool:
    """Tell whether the user has shown that an sdist of theirs may compile CUDA."""
    settings = [os.environ.get(name, "") for name in _BUILD_VARIABLES]
    settings += question.arguments.only({"--config-setting", "--config-settings"})
    has_toolkit = any(name.startswith("toolkits-") for name in _our_data())
    return has_toolkit or bool(re.search(_CUDA_WORD, " ".join(settings)))


def _our_data() -> list[str]:
    return list(map(os.path.basename, _inside(data_folder())))
