"""Finds a script in Markdown, as it is copied from a README, an issue or a chat."""

import re

_FENCE = re.compile(r"[ \t]*(?:```+|~~~+)[ \t]*(\w*)")
_DEFINITION = re.compile(r"[ \t]*@[\w.]*(function|prim_func|ir_module)\b")
_LANGUAGES = ("", "python", "python3", "py", "tvmscript", "relax", "text")


def without_markdown(text: str) -> str:
    """`text` with its fences left blank, so that no line or column moves.

    If the script's definitions all stand inside fences, then prose and blocks in other languages go too.
    """
    if "```" not in text and "~~~" not in text:
        return text
    unfenced, fenced = [], []
    language: str | None = None
    for line in text.split("\n"):
        if fence := _FENCE.match(line):
            language = fence[1].lower() if language is None else None
        unfenced.append("" if fence else line)
        fenced.append(unfenced[-1] if language in _LANGUAGES else "")
    inside, in_all = (sum(bool(_DEFINITION.match(line)) for line in lines) for lines in (fenced, unfenced))
    return "\n".join(fenced if inside == in_all > 0 else unfenced)
