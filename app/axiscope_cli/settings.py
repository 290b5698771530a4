"""Reads the `NAME=VALUE` lists of options."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from axiscope import AxiscopeError
from axiscope.documents.parallel import Parallel
from axiscope.documents.workloads import Workload
from axiscope.errors import did_you_mean
from axiscope.system.wording import listing


def parse_pair(option: str, text: str, form: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")  # a tensor's name may hold "=", a placement or a size cannot
    if not name.strip() or not value.strip():
        raise AxiscopeError(f"{option} takes {form}, not {text!r}.")
    return name.strip(), value.strip()


def parse_size(option: str, text: str) -> tuple[str, int]:
    name, size = parse_pair(option, text, "NAME=N")
    try:
        return name, int(size)
    except ValueError:
        raise AxiscopeError(f"{option} takes NAME=N with a whole number, not {text!r}.") from None


def parse_degrees(text: str) -> dict[str, Any]:
    """`tp=8,dp=4,sequence`."""
    return _parse("--parallel", text.split(","), _kinds(Parallel))


def parse_workload(text: str) -> dict[str, Any]:
    """`train,microbatches=4,lora=16,targets=q_proj+v_proj`."""
    kind, *items = text.split(",")
    kinds = _kinds(Workload) | {"trainable": list, "lora": int, "targets": list}
    kinds["cache_dtype"] = get_args(kinds["cache_dtype"])[0]
    found = _parse("--workload", [kind if "=" in kind else f"kind={kind}", *items], kinds)
    if ("lora" in found) != ("targets" in found):
        raise AxiscopeError("--workload takes `lora` and `targets` together, as in lora=16,targets=q_proj+v_proj.")
    if "lora" in found:
        found["lora"] = {"rank": found["lora"], "targets": found.pop("targets")}
    return found


def _kinds(model: type[BaseModel]) -> dict[str, Any]:
    return {name: field.annotation for name, field in model.model_fields.items()}


def _parse(option: str, items: Iterable[str], kinds: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in items:
        if (name := item.partition("=")[0].strip().lower()) not in kinds:
            raise AxiscopeError(f"{option} takes {listing(kinds)}, not {item!r}.{did_you_mean(name, kinds)}")
        if name in found:
            raise AxiscopeError(f"{option} has `{name}` twice.")
        found[name] = _value(option, item, name, kinds[name])
    return found


def _value(option: str, item: str, name: str, kind: Any) -> Any:
    """A switch is on if it is named alone, and a list is joined by plus signs."""
    if kind is list:
        return [word.strip() for word in parse_pair(option, item, f"{name}=GLOB+GLOB")[1].split("+")]
    if kind is float:
        try:
            return float(item.partition("=")[2])
        except ValueError:
            raise AxiscopeError(f"{option} takes {name}=NUMBER, not {item!r}.") from None
    if kind is not bool and get_origin(kind) is not Literal:
        return parse_size(option, item)[1]
    choices = {"true": True, "false": False} if kind is bool else {choice: choice for choice in get_args(kind)}
    word = item.partition("=")[2].strip().lower().replace("-", "_") if "=" in item else "true"
    if word not in choices:
        raise AxiscopeError(f"{option} takes {' or '.join(f'{name}={each}' for each in choices)}, not {item!r}.")
    return choices[word]
