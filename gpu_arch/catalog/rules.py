"""Parse and look up the rules that say what is special about each project (docs/catalog.md).

Every install asks which packages have a rule, so this module imports neither model nor scanner.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple, TypeVar

from gpu_arch.base.names import CONDA, PYPI, normalize, required_name
from gpu_arch.catalog import fields

FILTER, WARN, IGNORE = ACTIONS = ("filter", "warn", "ignore")
_REQUEST = re.compile(r"\w[\w.-]*(\[[\w.-]+\])?", re.ASCII)
_COMPARISON = r"(?:[<>]=?\d+(?:\.\d+)*|[=!]=\d+(?:\.\d+)*(?:\.\*)?)"
_RANGE = re.compile(rf"{_COMPARISON}(?:,{_COMPARISON})*", re.ASCII)
#: Catalogs are untrusted, and must not be able to set arbitrary variables of a build.
_ARCH_VARIABLE = re.compile(r"[A-Z_]*CUDA_?ARCH[A-Z_]*")
_CUDA_SWITCH = re.compile(r"[A-Z0-9_]*(FORCE|WITH|BUILD)_CUDA")
_ARCH_FORM = re.compile(r"\{major\}(?:\.?\{minor\}|0)")
_VERSION = re.compile(r"\d+(?:\.\d+)*", re.ASCII)
_LIBRARY_NAMES = re.compile(r"[a-z_]+(?:\.\d+)?(?: [a-z_]+(?:\.\d+)?)*", re.ASCII)
_CAPABILITY = re.compile(r"[1-9]\d?\.\d", re.ASCII)


class Unsupported(NamedTuple):
    """GPUs on which a project fails for a reason that its binaries do not show."""

    reason: str
    source: str
    #: The range of capabilities. Either end may be empty.
    gpus_from: str = ""
    gpus_below: str = ""
    #: Whether it applies only to builds that reach those GPUs through PTX.
    through_ptx: bool = False
    #: The first release that it applies to.
    since: str = ""


class BuiltAgainst(NamedTuple):
    """The package that a companion is compiled against, and must be installed with."""

    package: str
    #: Ranges of the companion's releases, each with the releases of `package` that it works with.
    #: The companion's own requirements also apply.
    releases: tuple[tuple[str, str], ...] = ()
    source: str = ""
    #: In the same form, the newest releases of `package` when the companion's were published.
    #: A publisher's index that had stopped being updated by then lacks the companion's.
    published_with: tuple[tuple[str, str], ...] = ()
    #: Whether it refuses to be imported beside a build of `package` for another CUDA major.
    checks_cuda: bool = False
    #: Ranges of its releases that compare the minor too, each with the CUDA of its build on PyPI.
    checks_cuda_minor: tuple[tuple[str, str], ...] = ()


class Bound(NamedTuple):
    """A limit that some releases put on another package, and that their metadata leaves out."""

    package: str
    within: str
    #: The failure that occurs outside the limit.
    reason: str
    source: str
    #: The releases that it applies to. Either end may be empty.
    since: str = ""
    below: str = ""
    #: Whether they also fail without the package, which they do not require.
    is_required: bool = False
    #: If given, it is for this subdir's conda builds that depend on the package, not for wheels.
    conda_subdir: str = ""


class PtxSince(NamedTuple):
    """The first builds of a project that run on a newer GPU through their PTX."""

    release: str
    #: The CUDA major that they must be built with too, or a later one.
    cuda: str
    source: str


class Libraries(NamedTuple):
    """The libraries of NVIDIA's that a project's wheels need for the GPU, and do not require."""

    #: Ranges of its releases, each with names like `cublas cudnn.9`. The first that matches counts.
    releases: tuple[tuple[str, str], ...]
    source: str
    #: A pattern for its file that opens them. By default that is its largest with CUDA code.
    opened_by: str = ""
    #: The extra without which its publisher means it for the CPU. We then add nothing.
    only_with_extra: str = ""


class PrebuiltIndexes(NamedTuple):
    """Indexes with wheels of a framework's extensions, of which PyPI has only sdists."""

    #: Their URL, with `{tag}` for one of `tags`.
    indexes: str
    tags: tuple[str, ...]
    #: The only packages that are taken from them.
    projects: tuple[str, ...]
    source: str
    #: The framework's first release with the C++11 ABI, which older labels name.
    cxx11_abi_since: str = ""


class Rule(NamedTuple):
    name: str
    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    action: str = FILTER
    core: tuple[str, ...] = ()
    majority: bool = False
    probe: bool = False
    foundation: bool = False
    placeholders_below: str = ""
    stub_sdists: bool = False
    vendor_binaries: bool = False
    indexes: str = ""
    prebuilt: PrebuiltIndexes | None = None
    arch_list_variable: str = ""
    conda_cuda_selector: str = ""
    compiles_at_run_time: bool = False
    uses_nvrtc: bool = False
    support_library: bool = False
    needed_only_for: str = ""
    unsupported: tuple[Unsupported, ...] = ()
    ptx_since: PtxSince | None = None
    #: The conda packages that people install to use the GPU, and that have CPU builds too.
    prefers_cuda: tuple[str, ...] = ()
    built_against: BuiltAgainst | None = None
    bounds: tuple[Bound, ...] = ()
    libraries: Libraries | None = None
    #: Libraries like `libavutil` that its wheels cannot do without, and leave to the system.
    system_libraries: tuple[str, ...] = ()
    #: Whether its wheels load CUDA libraries without requiring the packages that provide them.
    borrows_cuda: bool = False
    #: The variables that select its builds' GPUs, each with a format like `{major}.{minor}`.
    arch_variables: tuple[tuple[str, str], ...] = ()
    #: The variables, with their values, that make torch's extensions compile CUDA with no GPU.
    cuda_switches: tuple[tuple[str, str], ...] = ()
    #: Packages whose sdists compile CUDA against it.
    cuda_sdists: tuple[str, ...] = ()
    #: For each of some packages, the requirement by which people install it.
    requested_as: tuple[tuple[str, str], ...] = ()

    def names(self, ecosystem: str) -> tuple[str, ...]:
        return self.pypi if ecosystem == PYPI else self.conda

    @property
    def covers(self) -> bool:
        """Whether its packages are judged while they are being installed."""
        return self.action != IGNORE

    def index_url(self, tag: str) -> str:
        """Return the URL of one of a publisher's indexes, or "" for the default index."""
        return self.indexes.replace("{tag}", tag) if tag else ""


_Parsed = TypeVar(
    "_Parsed", Rule, Unsupported, BuiltAgainst, Bound, PtxSince, Libraries, PrebuiltIndexes
)


class Rules:
    """All rules. If two name one package, the later wins, and a name beats a pattern."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_project: dict[str, Rule] = {}
        for rule in rules:
            self._by_project.pop(rule.name, None)
            self._by_project[rule.name] = rule
        self._by_package: dict[tuple[str, str], Rule] = {}
        self._by_pattern: list[tuple[str, str, Rule]] = []
        for rule in self:
            for ecosystem in (PYPI, CONDA):
                for name in rule.names(ecosystem):
                    if "*" in name:
                        self._by_pattern.insert(0, (ecosystem, name, rule))
                    else:
                        self._by_package[ecosystem, name] = rule
        self.of = cache(self._of)
        #: The conda packages for which a CUDA build that fits is taken in place of a CPU build.
        self.preferring_cuda = frozenset(name for rule in self for name in rule.prefers_cuda)
        #: The framework whose extensions have prebuilt wheels, and those extensions.
        self.with_prebuilt: Rule | None = None
        self.prebuilt_names: frozenset[str] = frozenset()
        for rule in self.covered():
            if rule.prebuilt and rule.pypi:
                self.with_prebuilt, self.prebuilt_names = rule, frozenset(rule.prebuilt.projects)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._by_project.values())

    def named(self, project: str) -> Rule | None:
        return self._by_project.get(project)

    def _of(self, ecosystem: str, name: str) -> Rule | None:
        """Return a package's rule, whatever its action."""
        if ecosystem == PYPI:
            name = normalize(name)
        if (ecosystem, name) in self._by_package:
            return self._by_package[ecosystem, name]
        for pattern_ecosystem, pattern, rule in self._by_pattern:
            if pattern_ecosystem == ecosystem and fnmatchcase(name, pattern):
                return rule
        return None

    def covering(self, ecosystem: str, name: str) -> Rule | None:
        """Return a package's rule if its action is to filter or to warn."""
        rule = self.of(ecosystem, name)
        return rule if rule and rule.covers else None

    def covered(self) -> list[Rule]:
        return [rule for rule in self if rule.covers]

    def covered_names(self, ecosystem: str) -> frozenset[str]:
        return frozenset(
            name
            for (name_ecosystem, name), rule in self._by_package.items()
            if name_ecosystem == ecosystem and rule.covers
        )

    def family(self, ecosystem: str, name: str) -> tuple[str, ...]:
        """Return the packages of the covered project that a package belongs to."""
        rule = self.covering(ecosystem, name)
        return rule.names(ecosystem) if rule else ()

    def pins(self, ecosystem: str, requires: Iterable[str]) -> tuple[str, ...]:
        """Select the requirements that name a covered package."""
        return tuple(text for text in requires if self.covering(ecosystem, required_name(text)))

    def framework_of(self, name: str) -> str | None:
        """Return the PyPI package that a companion is built against."""
        rule = self.covering(PYPI, name)
        return rule.built_against.package if rule and rule.built_against else None

    def is_framework(self, name: str, ecosystem: str = PYPI) -> bool:
        """Tell whether a package is a framework, like torch, that others are built on."""
        rule = self.covering(ecosystem, name)
        return bool(rule and rule.foundation and not rule.support_library)

    def publisher_of(self, name: str) -> Rule | None:
        """Return the rule whose indexes also offer a PyPI package: its own, or its framework's."""
        rule = self.covering(PYPI, self.framework_of(name) or name)
        return rule if rule and rule.indexes else None

    def is_support_library(self, ecosystem: str, name: str) -> bool:
        """Tell whether a package is one of the CUDA libraries that a framework depends on."""
        rule = self.of(ecosystem, name)
        return bool(rule and rule.support_library)


def parse_rule(name: str, stored: Mapping[str, Any]) -> Rule:
    """Parse a rule, ignoring unknown fields. Raise one of `fields.MALFORMED` if it is invalid."""
    action = fields.text(stored, "action") or FILTER
    if action not in ACTIONS:
        raise ValueError(f"its action must be one of {', '.join(ACTIONS)}")
    packages = {}
    for ecosystem in (PYPI, CONDA):
        packages[ecosystem] = fields.texts(stored, ecosystem)
        for package in packages[ecosystem]:
            # Only an ignored project may be named by pattern: the others' names reach commands.
            fields.check_word(package.replace("*", "_") if action == IGNORE else package)
    return _parse_fields(
        Rule,
        stored,
        name=name,
        pypi=tuple(normalize(package) for package in packages[PYPI]),
        conda=packages[CONDA],
        action=action,
        core=fields.texts(stored, "core"),
        prebuilt=_parse_prebuilt(stored.get("prebuilt")),
        unsupported=tuple(_parse_unsupported(entry) for entry in stored.get("unsupported", ())),
        ptx_since=_parse_ptx_since(stored.get("ptx_since")),
        prefers_cuda=fields.texts(stored, "prefers_cuda"),
        built_against=_parse_built_against(stored.get("built_against")),
        bounds=tuple(_parse_bound(entry) for entry in stored.get("bounds", ())),
        libraries=_parse_libraries(stored.get("libraries")),
        system_libraries=fields.texts(stored, "system_libraries"),
        arch_variables=_pairs(stored, "arch_variables", _ARCH_VARIABLE, _ARCH_FORM),
        cuda_switches=_pairs(stored, "cuda_switches", _CUDA_SWITCH, _VERSION),
        cuda_sdists=tuple(map(normalize, fields.texts(stored, "cuda_sdists"))),
        requested_as=_pairs(stored, "requested_as", _REQUEST),
    )


def _parse_fields(kind: type[_Parsed], stored: Mapping[str, Any], **values: Any) -> _Parsed:
    """Build a rule or a part of one. Each field that is not given is read as a flag or as text."""
    for key in kind._fields:
        if key not in values:
            is_flag = kind._field_defaults.get(key) is False
            values[key] = bool(stored.get(key)) if is_flag else fields.text(stored, key)
    return kind(**values)


def _parse_built_against(stored: Mapping[str, Any] | None) -> BuiltAgainst | None:
    if stored is None:
        return None
    entry = _parse_fields(
        BuiltAgainst,
        stored,
        package=normalize(fields.word(stored, "package")),
        releases=_pairs(stored, "releases", _RANGE),
        published_with=_pairs(stored, "published_with", _RANGE),
        checks_cuda_minor=_pairs(stored, "checks_cuda_minor", _RANGE, _VERSION),
    )
    if (entry.releases or entry.published_with or entry.checks_cuda) and not entry.source:
        raise ValueError("the releases that it is built against need a source")
    return entry


def _parse_prebuilt(stored: Mapping[str, Any] | None) -> PrebuiltIndexes | None:
    if stored is None:
        return None
    tags, projects = fields.texts(stored, "tags"), fields.texts(stored, "projects")
    for word in (*tags, *projects):
        fields.check_word(word)
    names = tuple(map(normalize, projects))
    entry = _parse_fields(PrebuiltIndexes, stored, tags=tags, projects=names)
    if "{tag}" not in entry.indexes or not entry.source:
        raise ValueError("its prebuilt wheels need indexes with {tag}, and a source")
    return entry


def _parse_ptx_since(stored: Mapping[str, Any] | None) -> PtxSince | None:
    if stored is None:
        return None
    entry = _parse_fields(PtxSince, stored)
    if not (_VERSION.fullmatch(entry.release) and entry.cuda.isdecimal() and entry.source):
        raise ValueError("its ptx_since needs a release, a CUDA major and a source")
    return entry


def _parse_libraries(stored: Mapping[str, Any] | None) -> Libraries | None:
    if stored is None:
        return None
    releases = _pairs(stored, "releases", _RANGE, _LIBRARY_NAMES)
    entry = _parse_fields(Libraries, stored, releases=releases)
    if not entry.source:
        raise ValueError("the libraries that it needs need a source")
    if entry.only_with_extra:
        fields.check_word(entry.only_with_extra)
    return entry


def _parse_bound(stored: Mapping[str, Any]) -> Bound:
    entry = _parse_fields(Bound, stored, package=normalize(fields.word(stored, "package")))
    if not entry.reason or not entry.source:
        raise ValueError("each of its bounds needs a reason and a source")
    _check_form(entry.within, _RANGE, "bounds")
    for version in filter(None, (entry.since, entry.below)):
        _check_form(version, _VERSION, "bounds")
    return entry


def _pairs(
    stored: Mapping[str, Any],
    key: str,
    form: re.Pattern[str],
    form_of_values: re.Pattern[str] | None = None,
) -> tuple[tuple[str, str], ...]:
    pairs = tuple(stored.get(key, {}).items())
    for name, value in pairs:
        _check_form(name, form, key)
        _check_form(value, form_of_values or form, key)
    return pairs


def _check_form(text: str, form: re.Pattern[str], key: str) -> None:
    if not form.fullmatch(text):
        raise ValueError(f"{text!r} makes no sense in its {key}")


def _parse_unsupported(stored: Mapping[str, Any]) -> Unsupported:
    entry = _parse_fields(Unsupported, stored)
    if not entry.reason or not entry.source:
        raise ValueError("what it declares unsupported needs a reason and a source")
    for bound in (entry.gpus_from, entry.gpus_below):
        if bound and not _CAPABILITY.fullmatch(bound):
            raise ValueError(f"{bound!r} is not a capability like 8.0")
    return entry


class WeakenedRule(NamedTuple):
    """A rule that only warns, since its `unknown` fields may hold exceptions to its filter."""

    rule: Rule
    unknown: tuple[str, ...]


def parse_published_rule(name: str, stored: Mapping[str, Any]) -> Rule | WeakenedRule:
    """Parse a rule that a later release may have written. Weaken it if it has unknown fields."""
    action = fields.text(stored, "action")
    if action in (WARN, IGNORE):
        return parse_rule(name, stored)  # it sets nothing aside, whatever else it says

    warning_rule = parse_rule(name, {**stored, "action": WARN})
    unknown = unknown_fields(stored, warning_rule)
    if action and action not in ACTIONS:
        unknown.append(f"action {action}")
    if unknown:
        return WeakenedRule(warning_rule, tuple(unknown))
    return parse_rule(name, stored)


def unknown_fields(stored: Any, parsed: Any) -> list[str]:
    """List the keys of `stored`, at any depth, that have no field in `parsed`."""
    unknown = []
    if isinstance(stored, list) and isinstance(parsed, tuple):
        for stored_entry, parsed_entry in zip(stored, parsed, strict=False):
            unknown += unknown_fields(stored_entry, parsed_entry)
    elif isinstance(stored, Mapping) and hasattr(parsed, "_fields"):
        for key, value in stored.items():
            if key in parsed._fields:
                unknown += unknown_fields(value, getattr(parsed, key))
            else:
                unknown.append(key)
    return unknown
