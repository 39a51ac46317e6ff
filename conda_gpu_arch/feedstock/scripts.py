"""Follows the variables of a recipe or a build script for one variant, and runs nothing.

A recipe mixes YAML, Jinja, selectors, bash and cmd, so one reader knows the common conditions and
assignments of them all. A value that depends on anything else is marked as unknown.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gpu_arch.errors import InputError
from gpu_arch.packages.conda_spec import CondaSpec

#: The variables and options from which build tools take a list of architectures.
_LIST_NAME = (
    r"TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCHITECTURES|CUDAARCHS|\w+_CUDA_COMPUTE_CAPABILITIES"
)
_QUOTED = r""""[^"]*"|'[^']*'|\$?\{\{.*?\}\}"""
_OPTION = re.compile(rf"""(?:\b|-D)({_LIST_NAME})(?::STRING)?=({_QUOTED}|[^\s"')]*)""")
_GENCODE = re.compile(r"""arch=[^\s,]+,\\?["']?code=\S+""")
#: In `script_env`, a list may have spaces and no quotes.
_ASSIGNMENT = re.compile(
    rf"(?:export |local |declare (?:-\w+ )?)?(\w+)(\+?)=(\(.*\)|(?:{_QUOTED}|\S| (?=\d+\.\d))*)"
)
_REFERENCE = re.compile(
    r"\$?\{\{(?P<jinja>.*?)\}\}|\$\{(?P<braced>\w+)(?P<change>[^}]*)\}|\$(?P<plain>\w+)"
    r"|[%!](?P<cmd>\w+)(?P<part>:~\d+,\d+)?[%!]"
)
#: What is left in a text whose references could not all be replaced.
UNRESOLVED = re.compile(r"\$?\{\{.*?\}\}|\$\{[^}]*\}|\$[{(]?\w*[})]?|[%!]\w+[^\s%!]*[%!]|`")
_SELECTOR = re.compile(r"\s#\s*\[(.*)\]\s*$")
#: Outside bash, the semicolons of a list need no quotes.
_STATEMENT = re.compile(rf"(?:{_QUOTED}|[^;]|;(?=[\d$%!]))+")
_FUNCTION = re.compile(r"(?:function\s+[\w-]+(?:\s*\(\))?|[\w-]+\s*\(\))\s*\{?(.*)")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*["']?([A-Za-z_]\w*)""")
_BUILD_COMMAND = re.compile(r"\bpip (install|wheel)\b|\bsetup\.py\b|^(cmake|make|ninja)\b")
_BOOLEANS = {"true": True, "false": False}
_COMPARISON = re.compile(r"(.*?)\s*(==|!=|=)\s*(.*)")


class Value(NamedTuple):
    text: str
    #: The file and line that set it.
    place: str = ""
    #: False if it was set in a loop, or under a condition that could not be decided.
    is_certain: bool = True


@dataclass
class _Block:
    """An open condition. Here and below, None stands for a truth that is not known."""

    kind: str
    #: Whether the present branch is taken, and whether it or an earlier one is.
    is_taken: bool | None
    was_taken: bool | None
    #: The word of a `case`, and the indentation of a YAML `if`.
    word: str = ""
    indent: int = -1

    def start_branch(self, condition: bool | None) -> None:
        self.is_taken = _all(_not(self.was_taken), condition)
        self.was_taken = _any(self.was_taken, condition)


def _not(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _all(*truths: bool | None) -> bool | None:
    if False in truths:
        return False
    return None if None in truths else True


def _any(*truths: bool | None) -> bool | None:
    return _not(_all(*map(_not, truths)))


class ScriptReader:
    """Reads one file. `platforms` has the names that selectors use, like `linux` and `aarch64`."""

    def __init__(self, variables: Mapping[str, Value], platforms: Mapping[str, bool]) -> None:
        self.variables = dict(variables)
        self.is_skipped = False
        self._platforms = platforms
        self._blocks: list[_Block] = []
        self._place = ""
        #: The lists that an earlier output or an earlier build command was given.
        self._lists_used: list[Value] = []
        self._has_exited: bool | None = False

    def lists(self) -> list[Value]:
        """Return each list of architectures that the file leaves for a build tool."""
        found = list(self._lists_used)
        for name, value in self.variables.items():
            flags = _GENCODE.findall(value.text)
            if re.fullmatch(_LIST_NAME, name) and value.text:
                found.append(value)
            elif flags:
                found.append(value._replace(text=" ".join(flags)))
        return found

    def read(self, name: str, text: str) -> None:
        end_of_document = ""
        for number, line in _logical_lines(text):
            self._place = f"{name}, line {number}"
            if end_of_document:
                # Its text may be a build's configuration, or be of no effect.
                self._read_command(line.strip(), None)
                end_of_document = "" if line.strip() == end_of_document else end_of_document
                continue
            selector = _SELECTOR.search(line) if name.endswith(".yaml") else None
            is_selected = self.holds(selector[1]) if selector else True
            code = re.sub(r"(^|\s)#.*|^\s*(@?rem\b|::).*", "", line, flags=re.IGNORECASE).rstrip()
            if not code or is_selected is False:
                continue
            document = _HERE_DOCUMENT.search(code) if name.endswith(".sh") else None
            end_of_document = document[1] if document else ""
            indent = len(code) - len(code.lstrip())
            while self._blocks and self._blocks[-1].indent >= indent and "{%" not in code:
                self._blocks.pop()
            code = code.strip().removeprefix("- ")
            if name.endswith(".yaml") and self._read_yaml(code, indent, is_selected):
                continue
            if not self._read_cmd(code, is_selected):
                for statement in _STATEMENT.findall(code):
                    self._read_bash(statement.strip(), is_selected)

    def _read_yaml(self, code: str, indent: int, is_selected: bool | None) -> bool:
        jinja = re.fullmatch(r"\{%-?\s*(\w+)\s*(.*?)\s*-?%\}", code)
        if jinja and jinja[1] == "set":
            name, _, expression = jinja[2].partition("=")
            self._assign(name.strip(), f"{{{{ {expression.strip()} }}}}", is_selected)
        elif jinja:
            self._branch("jinja", jinja[1], self.holds(jinja[2]))
        field = re.fullmatch(r"(\w+):(?:\s+(.*))?", code)
        if not field:
            return bool(jinja)

        key, text = field[1], field[2] or ""
        if key == "if":
            truth = self.holds(_unquoted(text))
            self._blocks.append(_Block("yaml", truth, truth, indent=indent))
        elif key in ("then", "else"):
            if key == "else":
                self._branch("yaml", "else", True)
            if text and not self._read_cmd(_unquoted(text), is_selected):
                self._read_bash(_unquoted(text), is_selected)
        elif key == "skip" and "outputs" not in self.variables:  # an output's own is for it alone
            self.is_skipped |= bool(_all(self.holds(text), self._is_reached(is_selected)))
        elif key in ("name", "package"):
            self._lists_used = self.lists()  # the next output may set another
        elif key != "script":
            self._assign(key, _unquoted(text), is_selected)
        return key != "script"

    def _read_cmd(self, code: str, is_selected: bool | None) -> bool:
        assignment = re.fullmatch(r'set\s+"?(\w+)=(.*?)"?', code, re.IGNORECASE)
        branch = re.fullmatch(r"(\)\s*else\s*)?(?:(if|for)\s+(.*?))?\s*\(", code, re.IGNORECASE)
        if assignment:
            self._assign(assignment[1], assignment[2], is_selected)
        elif branch and (branch[1] or branch[2]):
            truth = self._compare(branch[3]) if branch[3] else True
            self._branch("cmd", "elif" if branch[1] else "if", truth)
        elif code == ")":
            self._branch("cmd", "endif", None)
        elif re.match(r"(if|for)\s.*\sset\s", code, re.IGNORECASE):
            self._read_cmd(code[code.lower().rindex(" set ") :].strip(), None)
        else:
            return False
        return True

    def _read_bash(self, code: str, is_selected: bool | None) -> None:
        word, _, rest = code.partition(" ")
        case = self._blocks[-1] if self._blocks and self._blocks[-1].kind == "case" else None
        patterns = re.match(r"\(?([^\s()=]+(?:\s*\|\s*[^\s()]+)*)\s*\)(.*)", code)
        if word in ("if", "elif") and re.search(r'^(not |exist |defined |/i |["%!])', rest.lower()):
            self._read_command(rest, None)  # cmd's `if` on one line, which nothing closes
        elif word in ("if", "elif", "for", "while", "until"):
            self._branch("bash", word, self._test(rest))
        elif word in ("fi", "done"):
            self._branch("bash", "endif", None)
        elif word in ("then", "else", "do"):
            if word == "else":
                self._branch("bash", "else", True)
            self._read_bash(rest, is_selected)
        elif word == "case":
            subject = self._expand(rest.removesuffix(" in")).replace('"', "")
            self._blocks.append(_Block("case", False, False, word=subject))
        elif word == "esac":
            self._branch("case", "endif", None)
        elif case and patterns:
            matches = [_matches(case.word, one.strip()) for one in patterns[1].split("|")]
            case.start_branch(_any(*matches))
            self._read_bash(patterns[2].strip(), is_selected)
        elif not self._read_scope(code, is_selected):
            self._read_command(code, is_selected)

    def _read_scope(self, code: str, is_selected: bool | None) -> bool:
        """Follow what limits the reach of an assignment: functions, subshells, `exit`, `unset`."""
        function = _FUNCTION.fullmatch(code)
        if function:
            self._blocks.append(_Block("function", None, None))
            self._read_bash(function[1].strip(), is_selected)
        elif code == "}":
            self._branch("function", "endif", None)
        elif code.startswith("("):
            self._blocks.append(_Block("cmd", None, None))  # a lone `)` ends both kinds
            self._read_bash(code[1:].strip(), is_selected)
        elif code.endswith(")") and code.count(")") > code.count("("):
            self._read_command(code[:-1], is_selected)
            self._branch("cmd", "endif", None)
        elif code in ("exit", "exit 0"):
            self._has_exited = _any(self._has_exited, self._is_reached(is_selected))
        elif code.startswith("unset "):
            for name in code.split()[1:]:
                self._assign(name, "", is_selected)
        else:
            return False
        return True

    def _read_command(self, code: str, is_selected: bool | None) -> None:
        parts = re.split(r"&&|\|\|", code)
        for part in map(str.strip, parts):
            assignment = _ASSIGNMENT.match(part)
            if assignment:
                name, is_added, text = assignment.groups()
                self._assign(name, f"${{{name}}}" * len(is_added) + _unquoted(text), is_selected)
                part = part[assignment.end() :]
            self._read_options(part, is_selected)
            if _BUILD_COMMAND.search(part) and self._is_reached(is_selected):
                self._lists_used = self.lists()
            if part.startswith(("[", "test ")):
                is_selected = None  # what follows depends on it

    def _read_options(self, code: str, is_selected: bool | None) -> None:
        for name, text in _OPTION.findall(code):
            self._assign(name, _unquoted(text), is_selected)
        flags = _GENCODE.findall(code)
        if flags:
            earlier = self.variables.get("nvcc's flags", Value(""))
            is_selected = _all(is_selected, earlier.is_certain or None)
            self._assign("nvcc's flags", " ".join([earlier.text, *flags]), is_selected)

    def _assign(self, name: str, text: str, is_selected: bool | None) -> None:
        is_reached = self._is_reached(is_selected)
        if is_reached is False:
            return
        if is_reached is None:
            # Whatever uses this variable gets the doubt too, through the reference that is left.
            self.variables[name] = Value(text, self._place, is_certain=False)
        else:
            self.variables[name] = Value(self._expand(text), self._place)
        for option, value in _OPTION.findall(text):
            self._assign(option, _unquoted(value), is_selected)

    def _is_reached(self, is_selected: bool | None) -> bool | None:
        branches = [block.is_taken for block in self._blocks]
        return _all(is_selected, _not(self._has_exited), *branches)

    def _branch(self, kind: str, keyword: str, truth: bool | None) -> None:
        is_open = bool(self._blocks) and self._blocks[-1].kind == kind
        if keyword == "if":
            self._blocks.append(_Block(kind, truth, truth))
        elif keyword in ("for", "while", "until"):
            self._blocks.append(_Block(kind, None, None))
        elif is_open and keyword in ("elif", "else"):
            self._blocks[-1].start_branch(True if keyword == "else" else truth)
        elif is_open and keyword in ("endif", "endfor"):
            self._blocks.pop()

    def _expand(self, text: str) -> str:
        """Replace each reference whose value is known, and leave the others as they are."""
        return _REFERENCE.sub(self._replacement, text)

    def _replacement(self, reference: re.Match[str]) -> str:
        if reference["jinja"]:
            value = self._evaluate(reference["jinja"])
            return reference[0] if value is None else str(value)
        text = self._known(reference["braced"] or reference["plain"] or reference["cmd"])
        change = reference["change"] or reference["part"]
        if text is None or not change:
            return reference[0] if text is None else text
        part = re.fullmatch(r":~?(\d+)[:,](\d+)", change)
        if part:
            return text[int(part[1]) :][: int(part[2])]
        if change == "%%.*":
            return text.partition(".")[0]
        if change.startswith(":-"):
            return text or change[2:]
        if change.startswith("+") and text:
            return change[1:]
        return reference[0]

    def _known(self, name: str) -> str | None:
        value = self.variables.get(name)
        return value.text if value and value.is_certain else None

    def _test(self, condition: str) -> bool | None:
        """Decide a condition of bash. Only comparisons of texts are understood."""
        if "(" in condition or ("||" in condition and "&&" in condition):
            return None
        if "||" in condition:
            return _any(*map(self._test, condition.split("||")))
        if "&&" in condition:
            return _all(*map(self._test, condition.split("&&")))
        comparison = re.sub(r"^\s*\[\[? | \]\]?\s*$", "", condition).strip()
        if comparison.startswith("! "):
            return _not(self._test(comparison[2:]))
        if comparison.startswith(("-n ", "-z ")):
            operator = "!=" if comparison.startswith("-n") else "=="
            comparison = f'{comparison[3:]} {operator} ""'
        return self._compare(comparison)

    def _compare(self, comparison: str) -> bool | None:
        if comparison.lower().startswith("not "):
            return _not(self._compare(comparison.partition(" ")[2]))
        sides = _COMPARISON.fullmatch(comparison)
        if not sides or re.search(r"\s|^~", sides[3]) or re.search(r"\s", sides[1]):
            return None
        truth = _matches(self._expand(sides[1]), self._expand(sides[3]))
        return _not(truth) if sides[2] == "!=" else truth

    def holds(self, expression: str) -> bool | None:
        """Decide a selector, or a condition of Jinja."""
        value = self._evaluate(expression)
        return None if value is None else bool(value)

    def _evaluate(self, expression: str) -> Any:
        # A variant's keys are known, so they need no default.
        plain = re.sub(r"\s*\|\s*(default\([^)]*\)|string\b)", "", expression).strip()
        try:
            return self._value_of(ast.parse(plain, mode="eval").body)
        except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, InputError):
            return None

    def _value_of(self, node: ast.expr) -> Any:
        """Return the value of an expression, or raise LookupError if it is not known."""
        value_of = self._value_of
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name) if name in self._platforms:
                return self._platforms[name]
            case ast.Name(name) if self._known(name) is not None:
                text = self.variables[name].text
                return _BOOLEANS.get(text.lower(), text)
            case ast.List(items) | ast.Tuple(items):
                return list(map(value_of, items))
            case ast.UnaryOp(ast.Not(), operand):
                return not value_of(operand)
            case ast.IfExp(condition, then, otherwise):
                return value_of(then if value_of(condition) else otherwise)
            case ast.BoolOp(operator, operands):
                for operand in operands:
                    value = value_of(operand)
                    if bool(value) == isinstance(operator, ast.Or):
                        break
                return value
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as sign], [right]):
                return (str(value_of(left)) == str(value_of(right))) == isinstance(sign, ast.Eq)
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [right]):
                return (value_of(left) in value_of(right)) == isinstance(sign, ast.In)
            case ast.Call(ast.Attribute(text, "startswith"), [start]):
                return str(value_of(text)).startswith(value_of(start))
            case ast.Call(ast.Name("match"), [version, spec]):
                return CondaSpec.parse(f"x {value_of(spec)}").allows_version(value_of(version))
        raise LookupError


def _matches(text: str, pattern: str) -> bool | None:
    if UNRESOLVED.search(text + " " + pattern):
        return None
    return fnmatchcase(re.sub("[\"']", "", text), re.sub("[\"']", "", pattern))


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] + text[-1] in ('""', "''", "()")
    return text[1:-1] if is_quoted else text


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, joined to those that go on with it or with its value."""
    start, joined = 0, ""
    for number, line in enumerate(text.splitlines(), 1):
        if joined and line.lstrip().startswith("#"):
            continue
        start, joined = start or number, joined + line
        if joined.endswith(("\\", "^")):
            joined = joined[:-1]
        elif re.fullmatch(r"""\s*(export )?\w+\+?=("[^"]*|\([^)]*)""", joined):
            joined += " "
        else:
            yield start, joined
            start, joined = 0, ""
    yield start, joined
