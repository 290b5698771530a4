"""Names a form by its structure. Tuning records are found by that, so it is the same in every process and release."""

import dataclasses
import hashlib
import json
from functools import lru_cache
from typing import Any

from axiscope.ir.expression import Apply, Expr, Var, walk
from axiscope.ir.form import Form


@lru_cache(maxsize=1 << 10)
def form_digest(form: Form) -> str:
    numbers: dict[Expr, int] = {}

    def spelt(field: Any) -> Any:
        if isinstance(field, Var):
            return {"loop": field.name, "extent": field.extent}
        if isinstance(field, tuple):
            return list(map(spelt, field))
        return {"part": numbers[field]} if isinstance(field, Expr) else field

    parts = []
    for part in walk(form.body):
        kind = "Call" if isinstance(part, Apply) else type(part).__name__  # as stored records spell it
        parts.append([kind, *(spelt(getattr(part, field.name)) for field in dataclasses.fields(part))])
        numbers[part] = len(numbers)
    return hashlib.sha256(json.dumps([form.operands, form.shape, parts]).encode()).hexdigest()
