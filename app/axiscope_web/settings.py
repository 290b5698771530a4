"""The service's settings: one table of name, default and help, read from the environment."""

import os
import re
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

from axiscope import AxiscopeError
from axiscope_web.workers.memory import machine_bytes

MEBIBYTE = 1 << 20
GIBIBYTE = 1 << 30


def variable_name(setting: str) -> str:
    return f"AXISCOPE_{setting.upper()}"


class Limit(NamedTuple):
    """It prints as refusals quote it: its value, and the variable that raises it."""

    setting: str
    value: float

    def __str__(self) -> str:
        return f"{self.value:,.15g} ({variable_name(self.setting)})"


def _read_hosts(given: Any) -> tuple[str, ...]:
    hosts = tuple(host.lower() for host in (given.replace(",", " ").split() if isinstance(given, str) else given))
    if not all(re.fullmatch(r"([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", host, re.ASCII) for host in hosts):
        raise PydanticCustomError("hosts", "Give names with no scheme or path, as in tools.example.com,build:8000")
    return hosts


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    token: str | None = Field(default=None, repr=False, description="The token that guarded routes demand")
    hosts: Annotated[tuple[str, ...], BeforeValidator(_read_hosts)] = Field(
        default=(), description="The server's public names, between commas, with any port that a proxy hides"
    )
    proxies: int = Field(default=0, ge=0, description="How many proxies stand in front, each adding X-Forwarded-For")
    planners: int = Field(default=4, ge=2, le=64, description="How many requests may be planned at once")
    kept_jobs: int = Field(default=1000, gt=0, description="How many of the latest jobs keep their result and outputs")

    max_body_bytes: int = Field(default=16 * MEBIBYTE, gt=0, description="Largest JSON body")
    max_upload_bytes: int = Field(default=2 * GIBIBYTE, gt=0, description="Largest upload")
    max_upload_disk_bytes: int = Field(default=50 * GIBIBYTE, gt=0, description="Most disk that all uploads may take")
    max_link_disk_bytes: int = Field(default=GIBIBYTE, gt=0, description="Most disk that all links may take")
    max_cache_disk_bytes: int = Field(default=10 * GIBIBYTE, gt=0, description="Most disk that caches may take")
    max_hub_disk_bytes: int = Field(default=1024 * GIBIBYTE, gt=0, description="Most disk that downloads may fill")
    max_requests_per_minute: int = Field(default=6000, gt=0, description="Most requests from one client")
    max_plan_seconds: float = Field(default=60, gt=0, description="Longest time to plan, explain or draw a request")
    max_plan_memory_bytes: int = Field(default=4 * GIBIBYTE, gt=0, description="Most memory for one planner")
    max_listing_seconds: float = Field(default=120, gt=0, description="Longest time to list kernels or devices")
    max_open_jobs: int = Field(default=32, gt=0, description="Most jobs that may be queued or running at once")
    max_job_seconds: float = Field(default=600, gt=0, description="Longest time that one job may run")
    max_job_memory_bytes: int = Field(
        default_factory=lambda: machine_bytes() * 9 // 10, gt=0, description="Most memory for all of a job's processes"
    )
    max_run_operations: float = Field(default=1e14, gt=0, description="Most arithmetic in one run, over all devices")

    @classmethod
    def from_environment(cls) -> Self:
        """Read each setting from AXISCOPE_<NAME>. A variable that is unset or blank leaves the default."""
        given = {name: value for name in cls.model_fields if (value := os.environ.get(variable_name(name), "").strip())}
        if not re.fullmatch("[ -~]*", given.get("token", "")):
            raise AxiscopeError("AXISCOPE_TOKEN must be printable ASCII, since it travels in a header.")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            variable = variable_name(str(first["loc"][0]))
            raise AxiscopeError(f"{variable} is {first['input']!r}. {first['msg']}.") from None

    def limit(self, setting: str) -> Limit:
        return Limit(setting, getattr(self, setting))
