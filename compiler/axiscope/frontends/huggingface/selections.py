"""The lists of modules with which a quantised checkpoint says what its format covers, and what it leaves out."""

import fnmatch
import re
from collections.abc import Iterable, Iterator

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.names import long_names, short_name


class Selection:
    """An entry is some whole words of a module's name, a glob, or a regular expression, which may begin with `re:`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._words: set[str] = set()
        self._expressions: list[re.Pattern[str]] = []
        globs = []
        for entry in entries:
            if entry.startswith(("re:", ".*")) or re.search(r"[\\^$()|+]", entry):
                self._expressions.append(_compiled(entry))
            elif re.search(r"[*?\[]", entry):
                globs.append(fnmatch.translate(short_name(entry)))
            else:
                self._words.add(short_name(entry.removesuffix(".weight")).strip("."))
        self._globs = re.compile("|".join(globs)) if globs else None

    def __contains__(self, module: str) -> bool:
        """`module` is a short name. What selects a module also selects those inside it."""
        if not self._words.isdisjoint(_runs(module.split("."))):
            return True
        words = module.split(".")
        if self._globs and any(self._globs.match(".".join(words[:stop])) for stop in range(len(words), 0, -1)):
            return True
        return any(expression.match(name) for expression in self._expressions for name in long_names(module))


def _runs(words: list[str]) -> Iterator[str]:
    return (".".join(words[start:stop]) for stop in range(1, len(words) + 1) for start in range(stop))


def _compiled(entry: str) -> re.Pattern[str]:
    try:
        return re.compile(entry.removeprefix("re:"))
    except (re.error, RecursionError, OverflowError) as error:
        raise AxiscopeError(
            f"The list of quantised modules has `{entry[:80]}`, which is no pattern: {error}."
        ) from None
