"""Reads the nodes of an export into a graph: converts them, writes out their bodies, or leaves them opaque."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from axiscope.errors import AxiscopeError, blaming
from axiscope.frontends.torch import (  # noqa: F401 (they fill CONVERTERS)
    complex_numbers,
    creation,
    elementwise,
    indexing,
    losses,
    norms,
    products,
    recurrent,
    reductions,
    views,
    windows,
)
from axiscope.frontends.torch.aliasing import Tensor, View, shares_memory
from axiscope.frontends.torch.calls import CONVERTERS, Call, Converter, known
from axiscope.frontends.torch.document import Body, Declared, Operation, Tagged
from axiscope.frontends.torch.growing import GrowingGraph
from axiscope.frontends.torch.symbols import DependsOnDataError, Symbols, symbols_in
from axiscope.ir.graph import Node
from axiscope.ir.layers import scope_of_module
from axiscope.ir.types import TensorType
from axiscope.ops.registry import expect

MAX_DEPTH = 32  # of bodies within bodies
# They say where and how a result lies in memory, or what the file says of the result anyway.
_IGNORED = {"dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit", "copy"}
_IGNORED |= {"cudnn_enable", "cudnn_enabled", "sparse", "sparse_grad", "half_to_float", "sorted", "stable"}
_RENAMED = {"self": "x", "input": "x"}
_OPERATORS = {"__iand__": "__and__", "__ior__": "__or__", "__ixor__": "__xor__"}
_LISTS = ("as_tensors", "as_optional_tensors", "as_sym_ints", "as_sym_floats", "as_sym_bools")
_SCALARS = ("as_sym_int", "as_sym_float", "as_sym_bool")

# By name. What depends on data is an error that is raised only if an output needs it, since mostly an assertion does.
Values = dict[str, Any]


def type_of(declared: Declared) -> TensorType:
    return TensorType((*declared.shape, *(2,) * declared.is_complex), declared.dtype)


def _names(arguments: Sequence[Tagged]) -> list[str | None]:
    """Of results, with a list of tensors spread out."""
    names: list[str | None] = []
    for argument in arguments:
        ((tag, value),) = argument.items()
        if tag == "as_tensors":
            names += [each["name"] for each in value]
        else:
            names.append(value["name"] if tag == "as_tensor" else value.get("as_name") if tag in _SCALARS else None)
    return names


def _is_in_place(operation: Operation) -> bool:
    op = operation.target.rpartition(".")[0].rpartition(".")[2]
    return op in _OPERATORS or (op.endswith("_") and not op.endswith("__"))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _nodes(value: Any) -> Any:
    return (
        [_nodes(each) for each in value]
        if isinstance(value, list)
        else value.read()
        if isinstance(value, Tensor)
        else value
    )


class NodeReader:
    def __init__(self, graph: GrowingGraph, symbols: Symbols) -> None:
        self._graph, self._symbols = graph, symbols
        self._depth, self._records_gradients = 0, True

    def read(self, body: Body, values: Values) -> list[Any]:
        """`values` has the body's inputs. Gives its outputs."""
        for operation in body.nodes:
            module, name = operation.metadata.module, operation.target.removeprefix("torch.ops.")
            subject = f"The op `{name}` in {f'the module `{module}`' if module else 'the top module'}"
            try:
                with blaming(subject if not self._depth else f"its op `{name}`"):
                    self._graph.builder.scope = scope_of_module(module)
                    results = self._read_operation(operation, body, values)
            except DependsOnDataError as error:
                if _is_in_place(operation):
                    raise AxiscopeError(error.message) from None
                results = [error] * len(_names(operation.outputs))
            values |= {name: value for name, value in zip(_names(operation.outputs), results, strict=False) if name}
        return [_argument(output, values) for output in body.outputs]

    def _read_operation(self, operation: Operation, body: Body, values: Values) -> list[Any]:
        try:
            names = _names(operation.outputs)
            given = [_argument(each.arg, values) for each in operation.inputs]
            if unknown := next((each for each in _leaves(given) if isinstance(each, DependsOnDataError)), None):
                if _is_in_place(operation):
                    raise AxiscopeError(f"it writes what cannot be planned. {unknown.message}")
                return [unknown] * len(names)
            if operation.target.startswith("torch.ops.higher_order."):
                return self._higher_order(operation.target.rpartition(".")[2], given, names, body)
            if operation.target == "torch.ops.aten._assert_scalar.default":
                expect(given[0], f"the export does not hold for these dimensions: {given[1]}")
            if not any(name in body.tensor_values for name in names):
                return [name and self._scalar(operation.target, name, given, body) for name in names]
            declared = [self._symbols.declared(body.tensor_values[name]) for name in names if name]
            arguments = {
                _RENAMED.get(each.name, each.name): value for each, value in zip(operation.inputs, given, strict=True)
            }
            return self._tensors(operation.target, arguments, declared)
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            # ATen's schemas are not in the file, so only a converter learns that an argument is of another kind.
            raise AxiscopeError("its arguments are not what Axiscope knows of that op") from error

    def _scalar(self, target: str, name: str, given: list[Any], body: Body) -> Any:
        """The file has each one as an expression of the dimensions, but for a number that is taken out of a tensor."""
        scalar = body.sym_int_values.get(name) or body.sym_float_values.get(name) or body.sym_bool_values[name]
        if target.split(".")[-2] not in ("item", "_local_scalar_dense") or not scalar.as_expr:
            return self._symbols.scalar(scalar)
        number = known(given[0].read()).item()
        self._symbols.values |= dict.fromkeys(symbols_in(scalar.as_expr.expr_str), number)
        return number

    def _tensors(self, target: str, arguments: dict[str, Any], declared: list[Declared]) -> list[Any]:
        *_, space, written, overload = ("", "", *target.split("."))
        op = _OPERATORS.get(written) or (written if written.endswith("__") else written.removesuffix("_"))
        op = op if space == "aten" else f"{space}.{op}"
        self._graph.op_name = op.rpartition(".")[2].strip("_")
        base = arguments.get("x", next(iter(arguments.values()), None))
        first = base.declared if isinstance(base, Tensor) else None
        writes_to = arguments.pop("out", None) or (base if not op.endswith(written) else None)
        converter = CONVERTERS.get(f"{op}.{overload}") or CONVERTERS.get(op) or CONVERTERS.get(op.removesuffix("_copy"))
        operands = [each for each in _leaves([*arguments.values()]) if isinstance(each, Tensor)]
        if op == "stft" or any(each.is_complex for each in (*declared, *(operand.declared for operand in operands))):
            complex_ones = {name for name, value in arguments.items() if complex_numbers.holds_complex(value)}
            converter = complex_numbers.converter_of(op, converter, complex_ones)
        call = Call(self._graph, op.removesuffix("_copy"), declared, first, self._records_gradients)
        settings = {name: _nodes(value) for name, value in arguments.items() if name not in _IGNORED}
        if converter:
            nodes = self._converted(converter, call, settings)
        else:
            nodes = self._opaque(f"{space}.{written}", [operand.read() for operand in operands], declared)
        if (
            converter
            and converter.is_view
            and isinstance(base, Tensor)
            and not op.endswith("_copy")
            and not arguments.get("copy")
        ):
            writes_to = None  # such as `squeeze_` changes only how a tensor is seen, and later nodes read its result
            if shares_memory(op, base.declared, declared[0]):
                replay = partial(self._replayed, converter, call, settings)
                pairs = enumerate(zip(nodes, declared, strict=False))
                return [View(node, each, base, partial(replay, at), self._graph) for at, (node, each) in pairs]
        if writes_to:
            writes_to.write(nodes[0])
            return [writes_to]
        left_out = DependsOnDataError(f"Axiscope does not compute the later results of `{space}.{op}`.")
        return [*map(Tensor, nodes, declared), *[left_out] * (len(declared) - len(nodes))]

    def _converted(self, converter: Converter, call: Call, settings: Mapping[str, Any]) -> list[Node]:
        unknown = settings.keys() - converter.signature.parameters.keys()
        takes_any = any(each.kind == each.VAR_KEYWORD for each in converter.signature.parameters.values())
        expect(takes_any or not unknown, f"its argument `{min(unknown, default='')}` is not supported")
        start = len(self._graph.builder.nodes)
        results = converter.function(call, **settings)
        nodes = []
        for result, declared in zip([results] if isinstance(results, Node) else results, call.results, strict=False):
            nodes.append(node := call.cast(result, declared.dtype))
            expect(node.type == type_of(declared), f"it gives {node.type}, where the file has {type_of(declared)}")
        for node in set(nodes).intersection(self._graph.builder.nodes[start:]):
            self._graph.labels[node] = self._graph.op_name
        return nodes if call.records_gradients else list(map(self._graph.detached, nodes))

    def _replayed(self, converter: Converter, call: Call, settings: Mapping[str, Any], place: int, base: Node) -> Node:
        return self._converted(converter, call, {**settings, "x": base})[place]

    def _opaque(self, name: str, operands: list[Node], declared: list[Declared]) -> list[Node]:
        """A node makes one tensor, so each result is a call of its own."""
        nodes = []
        for place, each in enumerate(declared):
            node = self._graph.builder.opaque(type_of(each), operands, "", name + f"[{place}]" * bool(declared[1:]))
            nodes.append(self._graph.note(node, ""))
            self._graph.labels[node] = self._graph.op_name
        return nodes

    def _higher_order(self, op: str, given: list[Any], names: list[str | None], body: Body) -> list[Any]:
        bodies = [place for place, value in enumerate(given) if isinstance(value, Body)]
        if op in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            outer = self._records_gradients
            self._records_gradients = given[0] if op == "wrap_with_set_grad_enabled" else outer
            results = self._inline(given[bodies[0]], given[bodies[0] + 1 :])
            self._records_gradients = outer
            return results
        if op == "cond":
            return self._either(*given)
        declared = [self._symbols.declared(body.tensor_values[name]) for name in names if name]
        self._graph.op_name = op
        operands = [each.read() for each in _leaves(given) if isinstance(each, Tensor)]
        return list(map(Tensor, self._opaque(f"higher_order.{op}", operands, declared), declared))

    def _either(self, condition: Any, first: Body, second: Body, operands: list[Any]) -> list[Any]:
        """Where data decides, both branches are computed."""
        graph, scope, test = self._graph, self._graph.builder.scope, _nodes(condition)
        if not isinstance(test, Node) or test.role == "constant":
            return self._inline(first if (known(test).item() if isinstance(test, Node) else test) else second, operands)
        pairs = list(zip(self._inline(first, operands), self._inline(second, operands), strict=True))
        graph.builder.scope, graph.op_name = scope, "cond"
        test = graph("reshape", graph.cast(test, "bool"), shape=())
        expect(all(one.read().type == other.read().type for one, other in pairs), "its branches give different shapes")
        return [Tensor(graph("where", test, one.read(), other.read()), one.declared) for one, other in pairs]

    def _inline(self, body: Body, operands: list[Any]) -> list[Any]:
        expect(self._depth < MAX_DEPTH, f"its bodies pass the limit of {MAX_DEPTH} levels")
        self._depth += 1
        results = self.read(
            body, {name: each for name, each in zip(_names(body.inputs), operands, strict=True) if name}
        )
        self._depth -= 1
        return results


def _argument(argument: Tagged, values: Values) -> Any:
    ((tag, value),) = argument.items()
    if tag == "as_tensor":
        return values[value["name"]]
    if tag == "as_name":
        return values[value]
    if tag in _LISTS:
        return [_argument({"as_tensor": each} if tag == "as_tensors" else each, values) for each in value]
    if tag in (*_SCALARS, "as_optional_tensor"):
        return _argument(value, values)
    if tag in ("as_float", "as_floats"):  # infinities are written as text
        return float(value) if tag == "as_float" else list(map(float, value))
    if tag == "as_complex":
        return complex(value["real"], value["imag"])
    return None if tag == "as_none" else Body.model_validate(value["graph"]) if tag == "as_graph" else value
