"""The parts of an export's JSON that Axiscope reads. The names are PyTorch's."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from axiscope.errors import AxiscopeError

SCHEMA_MAJOR = 8
STRIDED = 7  # the layout of a dense tensor
# A complex tensor has a further axis of 2, and the type of its parts.
COMPLEX = {9: "float16", 10: "float32", 11: "float64"}
_DTYPES = COMPLEX | {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32"}
_DTYPES |= {8: "float64", 12: "bool", 13: "bfloat16", 28: "uint16", 34: "uint32", 35: "uint64"}

# An object with one key, which says what its value is: {"as_int": 3}, or {"as_tensor": {"name": "x"}}.
Tagged = dict[str, Any]


def dtype_of(code: int) -> str:
    if code not in _DTYPES:
        raise AxiscopeError(
            f"{'8-bit floats are' if 29 <= code <= 33 else f'the element type {code} is'} not supported"
        )
    return _DTYPES[code]


class Expression(BaseModel):
    expr_str: str
    hint: dict[str, float] | None = None


class Size(BaseModel):
    as_int: int = 0
    as_expr: Expression | None = None


class Scalar(BaseModel):
    as_int: int | None = None
    as_float: float | None = None
    as_bool: bool | None = None
    as_expr: Expression | None = None


class Device(BaseModel):
    type: str


class TensorMeta(BaseModel):
    dtype: int
    sizes: list[Size]
    strides: list[Size]
    storage_offset: Size
    layout: int
    requires_grad: bool
    device: Device


class Argument(BaseModel):
    name: str
    arg: Tagged


class Origin(BaseModel):
    nn_module_stack: str = ""

    @property
    def module(self) -> str:
        """The innermost module's path. The stack has a key, a path and a class for each."""
        return "".join(self.nn_module_stack.rpartition(";")[2].split(",")[1:2])


class Operation(BaseModel):
    target: str
    inputs: list[Argument]
    outputs: list[Tagged]
    metadata: Origin


class Body(BaseModel):
    inputs: list[Tagged]
    outputs: list[Tagged]
    nodes: list[Operation]
    tensor_values: dict[str, TensorMeta]
    sym_int_values: dict[str, Scalar] = {}
    sym_float_values: dict[str, Scalar] = {}
    sym_bool_values: dict[str, Scalar] = {}


class Named(BaseModel):
    name: str


class StoredInput(BaseModel):
    arg: Named
    parameter_name: str = ""
    buffer_name: str = ""
    tensor_constant_name: str = ""

    @property
    def name(self) -> str:
        return self.parameter_name or self.buffer_name or self.tensor_constant_name


class Given(BaseModel):
    arg: Tagged


class InputSpec(BaseModel):
    user_input: Given | None = None
    parameter: StoredInput | None = None
    buffer: StoredInput | None = None
    tensor_constant: StoredInput | None = None


class Mutation(BaseModel):
    buffer_name: str = ""
    parameter_name: str = ""
    user_input_name: str = ""


class OutputSpec(BaseModel):
    user_output: Given | None = None
    loss_output: dict[str, Any] | None = None
    buffer_mutation: Mutation | None = None
    parameter_mutation: Mutation | None = None
    user_input_mutation: Mutation | None = None

    @property
    def changed(self) -> str | None:
        """The name of what it replaces."""
        change = self.buffer_mutation or self.parameter_mutation or self.user_input_mutation
        return (change.buffer_name or change.parameter_name or change.user_input_name) if change else None


class Signature(BaseModel):
    input_specs: list[InputSpec]
    output_specs: list[OutputSpec]


class GraphModule(BaseModel):
    graph: Body
    signature: Signature


class Range(BaseModel):
    min_val: int | None
    max_val: int | None


class Export(BaseModel):
    graph_module: GraphModule
    range_constraints: dict[str, Range]
    guards_code: list[str] = []


class Version(BaseModel):
    major: int


class Versioned(BaseModel):
    schema_version: Version
    torch_version: str = ""


class Payload(BaseModel):
    path_name: str
    use_pickle: bool
    tensor_meta: TensorMeta | None = None


class Payloads(BaseModel):
    config: dict[str, Payload]


class Remarks(BaseModel):
    """What `from_torch` adds to a file, because `torch.export.save` loses it."""

    axes: dict[str, dict[int, str]] = {}  # for each input, the names of its dynamic axes
    tied: dict[str, str] = {}  # for each further name of a parameter, its first


REMARKS_FILE = "axiscope.json"


class Declared(NamedTuple):
    """A tensor as the file describes it, at the sizes that were asked for."""

    shape: tuple[int, ...]
    dtype: str
    is_complex: bool
    strides: tuple[int, ...]
    offset: int
    device: str
