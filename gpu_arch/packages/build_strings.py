"""What a conda build string says about CUDA.

Each feedstock orders the words in its own way: `cuda129_mkl_py313_h623d66f_303`,
`py312h1a2b3c4_0_cuda`, `py3.11_cuda12.1_cudnn9.1.0_0`, `cpu_py311h1a2b3c4_0`.
"""

from __future__ import annotations

import re

_CUDA_WORDS = ("cuda", "gpu")
#: A feedstock that writes its CUDA version into the string writes `None` for its CPU build.
_WORDS_WITHOUT_CUDA = ("cpu", "rocm", "xpu", "cuda_none", "cudanone")

#: A word follows no letter, so `nocuda` is not `cuda`. Only a version, a Python tag or conda's
#: hash may follow it directly, as in `cuda120py311h1a2b3c4_0`.
_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(_WORDS_WITHOUT_CUDA + _CUDA_WORDS)})(?=[^a-z]|py\d|h[0-9a-f]{{7}}|$)",
    re.IGNORECASE,
)


def is_cpu_build(build: str) -> bool:
    """Whether it calls itself a build without CUDA: one for the CPU, or for another maker's GPU."""
    word = _deciding_word(build)
    return word is not None and word[0].lower() in _WORDS_WITHOUT_CUDA


def is_cuda_build(build: str) -> bool:
    """Whether it calls itself a CUDA build. Many, such as cuDNN's, say neither."""
    word = _deciding_word(build)
    return word is not None and word[0].lower() in _CUDA_WORDS


def variant_glob(build: str) -> str | None:
    """The glob for a project's builds of the same kind, or None if the string names no kind."""
    word = _deciding_word(build)
    if word is None:
        return None
    before, after = build[: word.start()], build[word.end() :]
    if not before:
        return f"{word[0]}*"
    if not after:
        separator = "_" if before.endswith("_") else ""
        return f"*{separator}{word[0]}"
    return f"*{word[0]}*"


def _deciding_word(build: str) -> re.Match[str] | None:
    """The first word that names a kind. `gpu` gives way to one that says which, like `rocm`."""
    words = list(_WORD.finditer(build))
    for word in words:
        if word[0].lower() != "gpu":
            return word
    return words[0] if words else None
