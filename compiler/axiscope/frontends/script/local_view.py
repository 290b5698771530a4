"""`R.dist.call_tir_local_view`: a nest over one device's shards, read as the nest over whole tensors that it came from.

    one of 2 devices                                   all of them
    c[i, j] = sum(k < 6) a[i, k] * b[k, j], j < 5      the same with j < 10, since j // 5 is the device
    c[i, j] = sum(k < 5) a[i, k] * b[k, j], whole      the same with k < 10: the sum that an all-reduce is to finish

Each index of a split axis gets the device's offset, which then cancels against the loop that runs along it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.blocks import Block, Kernel
from axiscope.frontends.script.emitter import Emitter
from axiscope.ir.arithmetic import affine, const, floor_divide, floor_mod, reduce, rewrite, unflatten, variable
from axiscope.ir.expression import Expr, Load, Reduce, Var
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Annotation, Node
from axiscope.ir.types import Shape, TensorType
from axiscope.ops.registry import expect, normalize_axis

# For each mesh axis that splits a tensor, the tensor's axis. -1 is a new first axis, with one place for each device.
Layout = dict[int, int]


class LocalView:
    def __init__(self, emit: Emitter, given: Sequence[Any], declared: Sequence[Any]) -> None:
        annotations: list[Annotation | None] = [emit.annotations.get(x) if isinstance(x, Node) else None for x in given]
        annotations += [getattr(each, "annotation", None) for each in declared]
        expect(all(annotations[len(given) :]), "The result of a local view is an `R.DTensor`.")
        mesh, *others = {annotation.mesh for annotation in annotations if annotation}
        expect(
            not others and mesh < len(emit.meshes), "The tensors of a local view need one mesh that the module lists."
        )
        self._mesh: Shape = emit.meshes[mesh].shape
        self._annotations, self._first_result = annotations, len(given)
        self._layouts: dict[int, Layout] = {}
        self.summed: set[int] = set()  # the results in which the devices hold terms

    def local_types(self, types: Sequence[TensorType | float]) -> list[TensorType | float]:
        local = list(types)
        for value, (type, annotation) in enumerate(zip(types, self._annotations, strict=False)):
            if not (isinstance(type, TensorType) and annotation):
                continue
            entries = annotation.placement.entries
            is_plain = len(entries) == len(self._mesh) and "?" not in entries and not annotation.placement.stripes
            expect(is_plain, "A local view needs `S[k]` or `R` for each axis of the mesh.")
            splits = ((at, entry) for at, entry in enumerate(entries) if isinstance(entry, int) and self._mesh[at] > 1)
            layout = self._layouts[value] = {at: normalize_axis(axis, type.rank) for at, axis in splits}
            counts = [self._count(layout, axis) for axis in range(type.rank)]
            expect(not any(map(int.__mod__, type.shape, counts)), f"A local view needs equal shards of {type}.")
            local[value] = type._replace(shape=tuple(map(int.__floordiv__, type.shape, counts)))
        return local

    def _count(self, layout: Layout, axis: int) -> int:
        return math.prod(self._mesh[at] for at, own in layout.items() if own == axis)

    def lifted(self, kernel: Kernel, types: Sequence[TensorType | float]) -> Kernel:
        whole = {value: type for value, type in enumerate(types) if isinstance(type, TensorType)}
        blocks, outputs = list[Block](), list(kernel.outputs)
        for block in kernel.blocks:
            blocks.append(self._lifted(block, self._following(block), whole))
        for number, value in enumerate(kernel.outputs):
            wanted = self._layouts[self._first_result + number]
            if self._layouts[value] != wanted:
                # Again, as it is declared. Whatever else reads it still gets each device's own.
                (block,) = (block for block in kernel.blocks if block.result == value)
                outputs[number] = max(len(types), *whole) + 1
                self.summed.update([number] if self._layouts[value].keys() - wanted.keys() else [])
                blocks.append(self._lifted(block._replace(result=outputs[number]), wanted, whole))
        needed = set(outputs)
        for block in reversed(blocks):
            needed.update(block.operands if block.result in needed else ())
        return Kernel([block for block in blocks if block.result in needed], outputs)

    def _following(self, block: Block) -> Layout:
        """Any layout is right for a temporary. One that follows the operands' lets the offsets cancel."""
        form, layout = block.form, Layout()
        for load in form.loads:
            for at, axis in self._layouts.get(block.operands[load.operand], {}).items():
                along = load.indices[axis].variables if axis >= 0 else frozenset()
                if layout.get(at, -1) < 0:
                    layout[at] = next((own for own, loop in enumerate(form.loops) if loop in along), -1)
        return dict(sorted(layout.items()))

    def _lifted(self, block: Block, layout: Layout, whole: dict[int, TensorType]) -> Block:
        """The devices along a mesh axis that splits an operand, and not the result, are summed."""
        form, has_devices = block.form, -1 in layout.values()
        axes = range(-has_devices, len(form.shape))
        shape = tuple(self._count(layout, axis) * (form.shape[axis] if axis >= 0 else 1) for axis in axes)
        devices, local = dict[int, Expr](), dict[Var, Expr]()
        for axis, loop in zip(axes, spatial_loops(shape), strict=True):
            size = max(form.shape[axis], 1) if axis >= 0 else 1
            devices |= self._coordinates(floor_divide(loop, size), [at for at, own in layout.items() if own == axis])
            local |= {form.loops[axis]: floor_mod(loop, size)} if axis >= 0 else {}
        layouts = [self._layouts.get(value, {}) for value in block.operands]
        summed = sorted({at for each in layouts for at in each} - devices.keys())
        body, loops = form.body, list[Var]()
        if summed:
            count = math.prod(self._mesh[at] for at in summed)
            merged = self._merged_loop(form, layouts, summed)
            if merged and isinstance(total := form.body, Reduce):
                body, loops = total.body, [loop for loop in total.loops if loop is not merged]
            size = merged.extent if merged else 1
            loops.insert(0, variable("kd", count * size))
            devices |= self._coordinates(floor_divide(loops[0], size), summed)
            local |= {merged: floor_mod(loops[0], size)} if merged else {}
            expect(body.dtype != "bool", "The devices' bool results differ, and cannot be summed.")

        def load(old: Load, indices: tuple[Expr, ...]) -> Expr:
            own, sizes = layouts[old.operand], form.operands[old.operand].shape
            first = [self._device(own, -1, devices)] if -1 in own.values() else []
            shifted = (
                affine([(self._device(own, axis, devices), sizes[axis]), (index, 1)])
                for axis, index in enumerate(indices)
            )
            return Load(old.dtype, old.operand, (*first, *shifted))

        lifted = Form(
            tuple(whole[value] for value in block.operands), shape, reduce("add", loops, rewrite(body, local, load))
        )
        self._layouts[block.result], whole[block.result] = layout, lifted.result.checked()
        return block._replace(form=lifted)

    def _merged_loop(self, form: Form, layouts: Sequence[Layout], summed: Sequence[int]) -> Var | None:
        """The loop of the nest's own sum that runs along the summed shards. With the devices, it makes one loop."""
        if not (isinstance(form.body, Reduce) and form.body.combiner == "add" and form.reductions == [form.body]):
            return None
        indices = (load.indices[axis] for load in form.loads if (axis := layouts[load.operand].get(summed[0], -1)) >= 0)
        along = frozenset[Var]().union(*(index.variables for index in indices))
        return next((loop for loop in form.body.loops if loop in along), None)

    def _coordinates(self, number: Expr, mesh_axes: Sequence[int]) -> dict[int, Expr]:
        return dict(zip(mesh_axes, unflatten(number, tuple(self._mesh[at] for at in mesh_axes)), strict=True))

    def _device(self, layout: Layout, axis: int, devices: Mapping[int, Expr]) -> Expr:
        """The number of the shard along an axis that a device holds."""
        number: Expr = const(0)
        for at in (at for at, own in layout.items() if own == axis):
            number = affine([(number, self._mesh[at]), (devices[at], 1)])
        return number


def check_terms(emit: Emitter, outputs: Sequence[Node]) -> None:
    """The graph holds such a result as its sum, which is right only if the script does sum it."""
    read = {operand for node in emit.builder.nodes if node not in emit.finished for operand in node.operands}
    if node := next((node for node in emit.terms if node in read or node in outputs), None):
        raise AxiscopeError(
            f'`{node.name}` differs from one device to the next, so only `R.ccl.allreduce` with "sum" may read it.',
            *(node.span or ()),
        )
