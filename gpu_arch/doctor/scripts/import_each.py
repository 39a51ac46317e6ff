"""Imports modules in turn, and reports how each import ended.

The arguments are a folder to work in, the time limit for one import, the number of GPUs, and the
modules.
"""

import contextlib
import faulthandler
import importlib
import json
import os
import sys


def _import(name: str, has_gpu: bool) -> None:
    """Import a module, and have it load the libraries that it leaves until their first use."""
    module = importlib.import_module(name)
    if name == "cupy" and has_gpu:
        for library in ("cublas", "cufft"):
            getattr(getattr(module, "cuda", None), library, None)
    # torchcodec keeps its failure to load FFmpeg until a decoder is made.
    if name == "torchcodec" and getattr(module, "ffmpeg_major_version", 0) is None:
        module.decoders.AudioDecoder(os.devnull)


def _chain(error: "BaseException | None") -> "list[str]":
    """Describe an error and those that led to it. The root comes last."""
    errors: list[BaseException] = []
    while error is not None and error not in errors:
        errors.append(error)
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return [type(one).__name__ + ": " + str(one) for one in errors]


def _import_each(seconds: float, has_gpu: bool, modules: "list[str]") -> None:
    # What the packages print must not crowd out the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if sys.platform != "win32" and os.getpgrp() != os.getpid():
        os.setsid()  # with no terminal, a prompt ends at once
    for module in modules:
        # This ends a hang even in compiled code, and even if the doctor is gone.
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)
        errors = []
        try:
            _import(module, has_gpu)
        except BaseException as error:
            errors = _chain(error)
        with contextlib.suppress(Exception):  # a package may have closed or replaced it
            sys.stdout.flush()
        print("\ngpu-arch " + json.dumps({"errors": errors}), file=answers, flush=True)
        if errors and module == "torch":
            break  # the modules after it are built on it


_folder, _seconds, _gpus, *_modules = sys.argv[1:]
os.chdir(_folder)  # some packages write a file as they are imported
del sys.argv[1:]  # some packages parse them
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]
_import_each(float(_seconds), int(_gpus) > 0, _modules)
os._exit(0)  # shutting CUDA down can hang
