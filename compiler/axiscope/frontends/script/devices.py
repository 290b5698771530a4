"""TVM's virtual devices, and the calls that put a tensor on a target."""

from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.emitter import Emitter, TargetName
from axiscope.frontends.script.signatures import Table, convert, describe
from axiscope.ir.graph import Node

DEVICES = Table()
define = DEVICES.define
_DLPACK_TYPES = {1: "llvm", 2: "cuda", 7: "vulkan"}
_MAKERS = {"tvm.cpu": "llvm", "tvm.cuda": "cuda", "tvm.gpu": "cuda", "tvm.vulkan": "vulkan"}


def _kind(target: str | dict[str, Any]) -> str:
    """Of a TVM target such as "cuda -arch=sm_80", only the kind counts: code is made for the hardware at hand."""
    words = convert(target.get("kind") if isinstance(target, dict) else target, [str], "A target's kind").split()
    return "llvm" if words[:1] == ["cpu"] else "".join(words[:1])


@define("I.vdevice")
def _vdevice(_: Emitter, target: Any, vdevice_id: int = 0, memory_scope: str = "global") -> TargetName:
    return TargetName(_kind(target), vdevice_id)


@define("R.device", "tvm.device")
def _device(
    _: Emitter, device_type: Any = None, index: int = 0, *, dev_type: Any = None, dev_id: int | None = None
) -> TargetName:
    given = convert(device_type if dev_type is None else dev_type, [int, str], "A device type")
    if isinstance(given, int) and given not in _DLPACK_TYPES:
        raise AxiscopeError(f"There is no target for the device type {given}. There are 1, 2 (cuda) and 7 (vulkan).")
    return TargetName(_DLPACK_TYPES[given] if isinstance(given, int) else _kind(given), dev_id or index)


def _maker(kind: str) -> Any:
    def make(_: Emitter, dev_id: int = 0) -> TargetName:
        return TargetName(kind, dev_id)

    return make


for _name, _made in _MAKERS.items():
    define(_name)(_maker(_made))


def target_of(emit: Emitter, device: Any) -> str:
    """As in TVM, "cuda:1" is the second declared vdevice of that kind. With none declared, it is the second GPU."""
    if isinstance(device, TargetName):
        return str(device)
    text: str = convert(device, [str], "A device")
    kind, number = f"{text}:0".replace(" ", "").lower().split(":")[:2]
    declared = [each for each in emit.vdevices if kind in (each.kind, "vdevice")]
    if not (number.isdecimal() and len(number) < 5) or (
        int(number) >= len(declared) and (declared or kind == "vdevice")
    ):
        raise AxiscopeError(f"{describe(device)} is not one of the module's vdevices.")
    return str(declared[int(number)] if declared else TargetName(_kind(kind), int(number)))


@define("R.to_vdevice")
def _to_vdevice(emit: Emitter, data: Node, dst_vdevice: Any) -> Node:
    return emit.locate(emit("annotate_sharding", data), target_of(emit, dst_vdevice))


@define("R.hint_on_device")
def _hint_on_device(emit: Emitter, data: Node, dst_vdevice: Any, memory_scope: str = "global") -> Node:
    return emit.locate(data, target_of(emit, dst_vdevice))


@define("R.on_device")
def _on_device(emit: Emitter, body: Node, device: Any) -> Node:
    return emit.locate(body, target_of(emit, device))
