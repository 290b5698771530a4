"""What several documents share."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, WithJsonSchema, model_validator, with_config
from typing_extensions import TypedDict

from axiscope.errors import did_you_mean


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


class Strict(BaseModel):
    """A part of a request. A field that it does not have is refused."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, document: Any) -> Any:
        for name in document if isinstance(document, Mapping) else ():
            if name not in cls.model_fields:
                offer = did_you_mean(str(name), cls.model_fields) or f" The fields are {', '.join(cls.model_fields)}."
                raise ValueError(f"There is no field `{name}`.{offer}")
        return document
