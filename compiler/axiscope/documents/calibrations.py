"""The report of a calibration."""

from typing import Annotated

from pydantic import GetPydanticSchema

from axiscope.documents.hardware import Hardware, TableName
from axiscope.documents.parts import Document, Json


class TableErrors(Document):
    """An error is |predicted / measured - 1|. Each pair is the median and the 90th percentile."""

    table: TableName
    rows: int
    before: list[float]
    """Of the profile that the fit began with."""
    fitted: list[float]
    held_out: list[float]
    """With each row predicted by a fit to the other four fifths."""


class FittedProfile(Document):
    hardware: Annotated[Json, GetPydanticSchema(lambda _, handler: handler(Hardware))]
    """A request takes it as its `hardware`."""
    errors: list[TableErrors]


class CalibrationReport(Document):
    profiles: list[FittedProfile]
    """One for each kind of hardware in the tables."""
    measured_on: str | None
    """The processor whose kernels were timed. Its profile is stored, and `host` uses it. With tables it is null."""
    notes: list[str]
