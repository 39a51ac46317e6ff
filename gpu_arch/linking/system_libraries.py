"""Names the system package that holds a library, and the command that installs it here."""

from __future__ import annotations

import os
import re
import shutil
from typing import NamedTuple

from gpu_arch.base.pythons import conda_programs


class SystemPackage(NamedTuple):
    """A project whose libraries wheels leave out, with its name for each package manager."""

    title: str
    #: A pattern for the start of its libraries' file names.
    libraries: str
    apt: str
    dnf: str
    pacman: str
    conda: str


_FFMPEG = r"lib(avutil|avcodec|avformat|avfilter|avdevice|swscale|swresample)"
_PACKAGES = (
    SystemPackage("FFmpeg", _FFMPEG, "ffmpeg", "ffmpeg-free", "ffmpeg", "ffmpeg"),
    SystemPackage("OpenGL", "libGL", "libgl1", "libglvnd-glx", "libglvnd", "libgl"),
    SystemPackage("EGL", "libEGL", "libegl1", "libglvnd-egl", "libglvnd", "libegl"),
    SystemPackage("GLib", r"lib(glib|gthread)-2\.0", "libglib2.0-0", "glib2", "glib2", "libglib"),
    SystemPackage("X11", "libX11", "libx11-6", "libX11", "libx11", "xorg-libx11"),
    SystemPackage("XCB", "libxcb", "libxcb1", "libxcb", "libxcb", "libxcb"),
    SystemPackage("OpenMP", "libgomp", "libgomp1", "libgomp", "gcc-libs", "libgomp"),
    SystemPackage("libnuma", "libnuma", "libnuma1", "numactl-libs", "numactl", "libnuma"),
    SystemPackage("SoX", "libsox", "libsox-dev", "sox-devel", "sox", "sox"),
    SystemPackage(
        "libsndfile", "libsndfile", "libsndfile1", "libsndfile", "libsndfile", "libsndfile"
    ),
)


def package_with(library: str) -> SystemPackage | None:
    """Return the package that holds a library, given the file's name."""
    for package in _PACKAGES:
        if re.match(package.libraries + r"\.so", library):
            return package
    return None


def install_command(package: SystemPackage, prefix: str) -> tuple[str, ...]:
    """Return the command that installs a package for an environment, if one is known."""
    condas = conda_programs()
    if condas and os.path.isdir(os.path.join(prefix, "conda-meta")):
        return condas[0], "install", "-p", prefix, "-c", "conda-forge", package.conda
    for command in (
        ("apt-get", "install", package.apt),
        ("dnf", "install", package.dnf),
        ("pacman", "-S", package.pacman),
    ):
        if shutil.which(command[0]):
            return command if os.geteuid() == 0 else ("sudo", *command)
    return ()
