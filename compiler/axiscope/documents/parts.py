"""What several documents share."""

from typing import Annotated, Any

from pydantic import ConfigDict, WithJsonSchema, with_config
from typing_extensions import TypedDict


def _pair(first: str, second: str) -> WithJsonSchema:
    return WithJsonSchema(
        {"type": "array", "prefixItems": [{"type": first}, {"type": second}], "minItems": 2, "maxItems": 2}
    )


# JSON has no tuples, and a document equals what a client reads back.
Rule = Annotated[list[Any], _pair("string", "string")]
MeshAxis = Annotated[list[Any], _pair("string", "integer")]
Range = Annotated[list[int], _pair("integer", "integer")]
Steps = list[list[str | int]]
Json = dict[str, Any]


@with_config(ConfigDict(use_attribute_docstrings=True))
class Document(TypedDict):
    pass
