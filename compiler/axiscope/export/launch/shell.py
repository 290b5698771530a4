"""Splits pasted shell text into commands and their words. Nothing is run, and no variable comes from outside the text.

It reads what job scripts use: quotes, continuations, comments, variables with defaults, arrays and whole-number
arithmetic. Anything else stays as it was written, so a value that depends on it is seen to be unknown.
"""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

from axiscope.errors import AxiscopeError

MAX_CHARACTERS = 200_000  # of the text, and of all that its variables expand to
_MAX_DEPTH, _LONGEST_SUM = 8, 200
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys("\u2013\u2014", "--")
    | dict.fromkeys("\u00a0\u202f", " ")
    | dict.fromkeys("\r\u200b\ufeff", "")
)
_EXPANSION = r"\$\(\((?:[^()]|\([^()]*\))*\)\)|\$\((?:[^()]|\([^()]*\))*\)|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\w+"
_DOUBLE = r'"(?:[^"\\]|\\.)*+"'
_PIECE = re.compile(rf"'[^']*'|{_DOUBLE}|{_EXPANSION}|\\.|[^\s;&|()<>]", re.DOTALL)
_TOKEN = re.compile(
    rf"#[^\n]*|(?P<redirection>\d?[<>]+&?[ \t]*[^\s;&|()]*)|(?P<word>(?:{_PIECE.pattern})++)|(?P<end>[\n;&|()])",
    re.DOTALL,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$\{?(\w+)(?:\[[@*]\])?(?:(:?[-=?])(.*))?\}?", re.DOTALL)
_HERE_DOCUMENT = re.compile(
    r"(<<-?[ \t]*['\"]?(\w+)['\"]?[^\n]{0,200})\n.*?(?:^[ \t]*\2[ \t]*$|\Z)", re.DOTALL | re.MULTILINE
)
_OPENERS = {"export", "declare", "local", "readonly", "env", "then", "else", "do", "$", "%", "{"}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def plain(text: str) -> str:
    """Undoes what editors, chats and web pages do to a command."""
    if len(text) > MAX_CHARACTERS:
        raise AxiscopeError(f"A launch command has at most {MAX_CHARACTERS:,} characters, and this has {len(text):,}.")
    text = re.sub(r"(?m)^[ \t]*```.*$", "", text.translate(_TYPOGRAPHY))
    if re.search(
        r"(?m)^[ \t]*(?:command|args):|^[ \t]*\[\s*+\"", text
    ):  # a container's lists of words, in YAML or JSON
        text = re.sub(r"\n[ \t]*+(?:args:|- )", " ", text)
        text = re.sub(r"""\[\s*+(?=["'])|(?<=["'])\s*+(?:,\s*+\]?|\])""", " ", text)
    return text


def arithmetic(text: str, value_of: Callable[[str], str | None]) -> int | None:
    """A whole number, or sums and products of those and of names. Anything else gives None."""

    def value(node: Any) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Name | ast.Attribute):
            return int(value_of(node.id if isinstance(node, ast.Name) else node.attr) or "")
        return int(ast.unparse(node))

    if len(text) > _LONGEST_SUM or not re.fullmatch(r"[\w\s.+*/()-]+", text) or re.search(r"\b\d+[A-Za-z]", text):
        return None
    try:
        number = value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None
    return number if abs(number) < 2**63 else None


class Script:
    def __init__(self, text: str, variables: dict[str, str]) -> None:
        self.variables = variables
        self.commands: list[list[str]] = []
        self._changed: set[str] = set()  # perhaps in the branches of an `if`, which is not followed
        self.reassigned: set[str] = set()  # those of them that were then used
        self._room = MAX_CHARACTERS
        self._read(_HERE_DOCUMENT.sub("", text), 0)

    def _read(self, text: str, depth: int) -> None:
        text = re.sub(r"(?m)^[ \t]*#.*\n", "", text)  # a flag that is commented out does not end its command
        text = re.sub(r"\\[ \t]*(?:#.*)?\n|\\[ \t]+(?=-)", " ", text)
        words: list[str] = []
        array: str | None = None
        previous = ""
        for token in _TOKEN.finditer(text):
            word, end = token["word"], token["end"]
            if end == "(" and (opening := _ASSIGNMENT.fullmatch(previous)) and not opening[3]:
                array = opening[1]
            elif array and end == ")":
                array = None
            elif array and word:
                self.variables[array] += " " + " ".join(self._fields(word))
            elif word and (assignment := _ASSIGNMENT.fullmatch(word)):
                self._assign(*assignment.groups())
                words += [word] * bool(words)
            elif word and (words or word not in _OPENERS):
                words += self._fields(word)
            elif end and not array:
                self._finish(words, depth)
                words = []
            previous = word or ""
        self._finish(words, depth)

    def _assign(self, name: str, appends: str, text: str) -> None:
        value, old = " ".join(self._fields(text)), self.variables.get(name, "")
        if old and old not in value and not appends:
            self._changed.add(name)
        self.variables[name] = old + value if appends else value

    def _finish(self, words: list[str], depth: int) -> None:
        if not words:
            return
        if words[0].startswith("-") and self.commands:  # its backslash was lost
            self.commands[-1] += words
        elif depth < _MAX_DEPTH and len(words) > 2 and words[-2] in ("-c", "-lc") and words[-3].endswith("sh"):
            first = len(self.commands)
            self._read(words[-1], depth + 1)
            for inner in self.commands[first:]:
                self._spend(sum(map(len, words[:-3])))
                inner[:0] = words[:-3]
        else:
            self.commands.append(words)

    def _fields(self, word: str) -> list[str]:
        """Unquoted variables and arrays are split into words."""
        fields = [""]
        for piece in _PIECE.findall(word):
            if piece[0] == "$" or re.fullmatch(r'"\$\{\w+\[@\]\}"', piece):
                first, *others = re.split(r"\s+", self._expanded(piece.strip('"')))
                fields[-1] += first
                fields += others
            elif len(piece) > 1 and piece[0] == '"':
                fields[-1] += self._expanded(piece[1:-1])
            else:
                fields[-1] += piece if len(piece) == 1 else piece[1] if piece[0] == "\\" else piece[1:-1]
        return [field for field in fields if field]

    def _expanded(self, text: str, depth: int = 0) -> str:
        def replace(found: re.Match[str]) -> str:
            value = found[0][1] if found[0][0] == "\\" else self._value(found[0], depth)
            self._spend(len(value))
            return value

        return re.sub(rf'\\["\\$`]|{_EXPANSION}', replace, text) if depth < _MAX_DEPTH else text

    def _value(self, written: str, depth: int) -> str:
        if written.startswith("$(("):
            number = arithmetic(self._expanded(written[3:-2], depth + 1), self._look_up)
            return "".join(written.split()) if number is None else str(number)
        if not (variable := _VARIABLE.fullmatch(written.removesuffix("}"))):
            return "".join(written.split())
        name, operation, fallback = variable.groups()
        if name in self.variables:
            return self._look_up(name) or ""
        return self._expanded(fallback, depth + 1).strip("\"'") if operation and "?" not in operation else f"${name}"

    def _look_up(self, name: str) -> str | None:
        self.reassigned |= self._changed & {name}
        return self.variables.get(name)

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise AxiscopeError(f"The command's variables expand to more than {MAX_CHARACTERS:,} characters.")
