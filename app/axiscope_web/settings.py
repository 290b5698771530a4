"""The service's settings: one table of name, default and help, read from the environment."""

import os
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from axiscope import AxiscopeError

MEBIBYTE = 1 << 20
GIBIBYTE = 1 << 30


def variable_name(setting: str) -> str:
    return f"AXISCOPE_{setting.upper()}"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    token: str | None = Field(default=None, repr=False, description="The token that guarded routes demand")
    max_body_bytes: int = Field(default=16 * MEBIBYTE, gt=0, description="Largest JSON body")
    max_upload_bytes: int = Field(default=2048 * MEBIBYTE, gt=0, description="Largest upload")
    max_upload_disk_bytes: int = Field(default=50 * GIBIBYTE, gt=0, description="Most disk that all uploads may take")
    max_cache_disk_bytes: int = Field(default=10 * GIBIBYTE, gt=0, description="Most disk that caches may take")
    max_job_seconds: float = Field(default=600, gt=0, description="Longest time that one job may run")
    max_listing_seconds: float = Field(default=120, gt=0, description="Longest wait for a list of kernels or devices")
    max_open_jobs: int = Field(default=32, gt=0, description="Most jobs that may be queued or running at once")
    kept_jobs: int = Field(default=100, gt=0, description="How many of the latest jobs keep their result and outputs")

    @classmethod
    def from_environment(cls) -> Self:
        """Read each setting from AXISCOPE_<NAME>. A variable that is unset or empty leaves the default."""
        given = {name: value for name in cls.model_fields if (value := os.environ.get(variable_name(name)))}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            variable = variable_name(str(first["loc"][0]))
            raise AxiscopeError(f"{variable} is {first['input']!r}. {first['msg']}.") from None

    def describe(self, setting: str) -> str:
        """A limit as refusals quote it: its value, and the variable that raises it."""
        return f"{getattr(self, setting):,.15g} ({variable_name(setting)})"
