"""Lists the known keys of each table. An unknown key is reported, since it may affect installs.

A key is either `read` by its format's reader, or `harmless`: it cannot change which build is
chosen. The lists follow the schemas of uv 0.13, pixi 0.77, Poetry 2 and PDM 2.
"""

from __future__ import annotations


def _keys(read: str = "", harmless: str = "") -> frozenset[str]:
    return frozenset([*read.split(), *harmless.split()])


_UV_SHARED = _keys(
    read="exclude-newer exclude-newer-package extra-index-url find-links index-strategy index-url "
    "no-binary no-index prerelease resolution torch-backend",
    harmless="compile-bytecode config-settings config-settings-package extra-build-dependencies "
    "extra-build-variables keyring-provider link-mode no-build no-build-isolation "
    "no-build-isolation-package reinstall reinstall-package upgrade upgrade-package",
)
UV = _UV_SHARED | _keys(
    read="conflicts constraint-dependencies dev-dependencies exclude-dependencies index "
    "no-binary-package override-dependencies pip proxy-index sources workspace",
    harmless="add-bounds allow-insecure-host audit build-backend build-constraint-dependencies "
    "cache-dir cache-keys check-url concurrent-builds concurrent-downloads concurrent-installs "
    "default-groups dependency-groups environments http-proxy https-proxy managed native-tls "
    "no-build-package no-cache no-proxy offline package preview preview-features publish-url "
    "pypy-install-mirror python-downloads python-downloads-json-url python-install-mirror "
    "python-preference required-version system-certs trusted-publishing",
)
UV_PIP = _UV_SHARED | _keys(
    harmless="allow-empty-requirements annotation-style break-system-packages "
    "custom-compile-command emit-build-options emit-find-links emit-index-annotation "
    "emit-index-url emit-marker-expression generate-hashes no-annotate no-emit-package no-header "
    "no-strip-extras no-strip-markers only-binary output-file prefix require-hashes strict system "
    "target universal verify-hashes"
)
UV_INDEX = _keys(
    read="default exclude-newer explicit format name url",
    harmless="authenticate cache-control hash-algorithm ignore-error-codes publish-url",
)

_ABOUT = "authors description documentation homepage license name readme repository version"
POETRY = _keys(
    read="dependencies dev-dependencies extras group source",
    harmless=f"{_ABOUT} build build-constraints classifiers exclude include keywords maintainers "
    "package-mode packages plugins requires-plugins requires-poetry scripts urls",
)
POETRY_GROUP = _keys(read="dependencies", harmless="optional")
POETRY_DEPENDENCY = _keys(
    read="allow-prereleases extras file git markers optional path platform python source url "
    "version",
    harmless="branch develop rev subdirectory tag",
)
#: The tables of `poetry.toml` that can affect which build is chosen.
POETRY_CONFIGURATION = {
    "installer": _keys(
        harmless="build-config-settings builtin-uninstall max-workers modern-installation "
        "only-binary parallel re-resolve"
    ),
    "solver": _keys(harmless="lazy-wheel"),
}

PDM = _keys(
    read="dev-dependencies resolution source",
    harmless="build distribution ignore_package_warnings package-type plugins scripts version",
)
PDM_RESOLUTION = _keys(
    read="allow-prereleases excludes overrides", harmless="lock_inputs only-binary prefer-binary"
)

PIXI_TARGET = _keys(
    read="build-dependencies constraints dependencies host-dependencies pypi-dependencies",
    harmless="activation tasks",
)
PIXI_FEATURE = PIXI_TARGET | _keys(
    read="channel-priority channels features no-default-feature platforms pypi-options "
    "solve-group system-requirements target"
)
PIXI = PIXI_FEATURE | _keys(
    read="environments feature project workspace", harmless="$schema package tool"
)
PIXI_WORKSPACE = _keys(
    read="channel-priority channels dependencies platforms pypi-options",
    harmless=f"{_ABOUT} build-variants build-variants-files license-file preview requires-pixi "
    "s3-options target",
)
PIXI_CHANNEL = _keys(read="channel priority")
PIXI_PYPI_OPTIONS = _keys(
    read="dependency-overrides extra-index-urls find-links index-strategy index-url",
    harmless="no-build no-build-isolation skip-wheel-filename-check",
)
PIXI_CONDA_DEPENDENCY = _keys(
    read="build build-number channel extras flags git path url version when workspace",
    harmless="branch lfs package rev subdirectory tag",
)

ENVIRONMENT = _keys(
    read="channels dependencies", harmless="category description name platforms prefix variables"
)

PYLOCK = _keys(
    read="default-groups dependency-groups environments extras lock-version packages "
    "requires-python",
    harmless="created-by tool",
)
UV_LOCK = _keys(
    read="conflicts manifest package requires-python version",
    harmless="options required-markers resolution-markers revision supported-markers",
)
POETRY_LOCK = _keys(read="extras metadata package")
PDM_LOCK = _keys(read="metadata package")
PIXI_LOCK = _keys(read="environments packages platforms version")
CONDA_LOCK = _keys(read="package version", harmless="metadata")

#: Default values, which need no report.
DEFAULTS = {"fork-strategy": "requires-python", "solve-strategy": "highest"}
