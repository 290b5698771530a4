"""Reads CSV tables of measurements. A table is known by its columns, whatever its file is called."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from pathlib import Path

from axiscope.calibration import measurements
from axiscope.calibration.measurements import Layer, Measurement
from axiscope.documents.hardware import TableName
from axiscope.errors import AxiscopeError
from axiscope.prediction.kernels import Stream, Work
from axiscope.prediction.network import Traffic
from axiscope.system.wording import count, shorten

MAX_TABLE_BYTES = 64 << 20
MAX_SIZE = 2**48
UNNAMED = "custom"
SUFFIXES = (".csv", ".tsv")
COLUMNS: dict[TableName, tuple[str, ...]] = {
    "matmul": ("m", "k", "n"),
    "elementwise": ("flops", "bytes"),
    "attention_prefill": ("batch", "heads", "kv_heads", "head_size", "seq"),
    "attention_decode": ("batch", "heads", "kv_heads", "head_size", "context"),
    "experts": ("tokens", "hidden", "width", "chosen", "experts", "tp", "ep"),
    "collectives": ("kind", "devices", "elements"),
}
KINDS = {kind.replace("_", ""): kind for kind in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")}
ITEMSIZES = dict.fromkeys(("", "bfloat16", "bf16", "float16", "fp16", "half"), 2) | {"float32": 4, "fp32": 4}
# Benchmarks of a single matmul in blocks are ruled by a floor of 60 to 250 µs, which is their harness's.
_NARROW = {"experts": ("fp8", "fp8_block"), "matmul": ("fp8",)}
LINES_BEFORE_HEADER = 20


@dataclass
class Tables:
    """The rows of each kind of hardware, and notes on what was left out."""

    rows: dict[str, list[Measurement]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)


def read_files(paths: Iterable[Path]) -> dict[str, str]:
    """The text of each file, and of each table in a folder."""
    texts: dict[str, str] = {}
    try:
        for path in paths:
            files = sorted(filter(_is_table, path.iterdir())) if path.is_dir() else [path]
            if not files:
                raise AxiscopeError(f"There are no .csv files in {path}.")
            texts |= {str(file): _text(file) for file in files}
    except OSError as error:
        raise AxiscopeError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return texts


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MAX_TABLE_BYTES + 1)
    if len(content) > MAX_TABLE_BYTES:
        raise AxiscopeError(f"{path} passes the limit of {MAX_TABLE_BYTES >> 20} MiB.")
    if b"\0" in content:
        raise AxiscopeError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    return content.decode(errors="replace")  # only a name or a remark can be other than ASCII


def parse_tables(texts: Mapping[str, str], devices_per_node: int) -> Tables:
    """A text with other columns is passed over with a note, unless its name says that it should be a table."""
    tables, others = Tables(), []
    for name, text in texts.items():
        try:
            header = _find_header(text.removeprefix("\ufeff"))
            if not header.missing:
                _read_rows(name, header, tables, devices_per_node)
                continue
        except csv.Error as error:
            raise AxiscopeError(f"{name} is not a CSV file: {error}.") from None
        missing = ", ".join(f"`{column}`" for column in header.missing)
        others.append(f"{name} lacks {missing} to be a table of {header.table}.")
        if Path(name).stem.lower() in COLUMNS or len(others) == len(texts):
            raise AxiscopeError(f"{others[-1]} Its header needs {', '.join(COLUMNS[header.table])} and seconds.")
        tables.notes.append(f"{name} is left out, since it has the columns of no known table.")
    return tables


@dataclass
class _Header:
    table: TableName
    columns: list[str]
    line: int
    delimiter: str
    text: str

    @property
    def missing(self) -> list[str]:
        return [column for column in (*COLUMNS[self.table], "seconds") if column not in self.columns]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        return ((line, cells) for line, cells in _lines(self.text, self.delimiter) if line > self.line)


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not cells[0].startswith("#"):
            yield reader.line_num, cells


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _find_header(text: str) -> _Header:
    """The line and the delimiter that come nearest to a known table. A title may stand above the header."""
    candidates = [
        _Header(table, list(map(_column, cells)), line, delimiter, text)
        for delimiter in ",;\t|"
        for _, (line, cells) in zip(range(LINES_BEFORE_HEADER), _lines(text, delimiter), strict=False)
        for table in COLUMNS
    ]
    return min(
        candidates,
        key=lambda header: len(header.missing) / (len(COLUMNS[header.table]) + 1),
        default=_Header("matmul", [], 0, ",", text),
    )


def _read_rows(name: str, header: _Header, tables: Tables, devices_per_node: int) -> None:
    for column in (*COLUMNS[header.table], "seconds", "hardware", "dtype"):
        if header.columns.count(column) > 1:
            raise AxiscopeError(f"{name} has two columns called `{column}`.")
    left_out: dict[str, int] = defaultdict(int)
    itemsizes = ITEMSIZES | dict.fromkeys(_NARROW.get(header.table, ()), 1)
    for line, cells in header.rows():
        if list(map(_column, cells)) == header.columns:  # where two files were joined
            continue
        row = dict.fromkeys(header.columns, "") | dict(zip(header.columns, cells, strict=False))
        try:
            if any(cells[len(header.columns) :]):
                raise ValueError("it has more cells than the header. Write numbers with a point and no commas")
            if row["seconds"].lower() in ("", "-", "nan", "na", "n/a", "#n/a", "null"):
                left_out["with no time"] += 1
            elif row.get("routing", "").lower() not in ("", "balanced") and row.get("ep", "1") != "1":
                left_out["whose `routing` is not balanced between devices"] += 1
            elif (itemsize := itemsizes.get(row.get("dtype", "").lower())) is None:
                left_out["whose `dtype` is not one that their table takes"] += 1
            else:
                work = _work(header.table, row, itemsize, devices_per_node)
                seconds = _seconds(row["seconds"], has_decimal_comma=header.delimiter != ",")
                table: TableName = "matmul_fp8" if (header.table, itemsize) == ("matmul", 1) else header.table
                tables.rows[_hardware(row)].append(Measurement(table, work, seconds))
        except ValueError as error:
            raise AxiscopeError(f"{name}, line {line}: {error}.") from None
    tables.notes += [f"{name}: left out {count(rows, 'row')} {reason}." for reason, rows in left_out.items()]


def _hardware(row: Mapping[str, str]) -> str:
    if row.get("hardware") == "":
        raise ValueError("`hardware` is empty")
    return " ".join(row.get("hardware", UNNAMED).lower().split())


def _work(table: TableName, row: Mapping[str, str], itemsize: int, devices_per_node: int) -> Work | Layer | Traffic:
    least = {"flops": 0, "devices": 2}
    sizes = [_size(column, row[column], least.get(column, 1)) for column in COLUMNS[table] if column != "kind"]
    match table:
        case "matmul":
            return measurements.matmul(itemsize, *sizes) if itemsize > 1 else measurements.matmul_fp8(*sizes)
        case "elementwise":
            return Stream(*sizes)
        case "attention_prefill":
            return measurements.attention_prefill(itemsize, *sizes)
        case "attention_decode":
            return measurements.attention_decode(itemsize, *sizes)
        case "experts":
            return measurements.experts(itemsize, *sizes)
    if (kind := KINDS.get(re.sub(r"[\s_-]", "", row["kind"].lower()))) is None:
        raise ValueError(f"`kind` is {shorten(row['kind'], 40)!r}, and must be one of {', '.join(KINDS.values())}")
    devices, elements = sizes
    return measurements.collective(itemsize, kind, devices, elements, devices_per_node)


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _size(column: str, text: str, least: int) -> int:
    is_grouped = re.fullmatch(r"\d{1,3}([,\s']\d{3})+", text)
    # 16.000 is sixteen in one country and sixteen thousand in another.
    number = None if re.fullmatch(r"\d{1,3}\.000", text) else _number(re.sub(r"\D", "", text) if is_grouped else text)
    if number is None or not least <= number <= MAX_SIZE or number % 1:
        raise ValueError(f"`{column}` is {shorten(text, 40)!r}, and must be a plain whole number from {least} to 2^48")
    return int(number)


def _seconds(text: str, has_decimal_comma: bool) -> float:
    number = _number(text.replace(",", ".") if has_decimal_comma else text)
    if number is None or not 1e-12 <= float(number) <= 1e6:
        raise ValueError(f"`seconds` is {shorten(text, 40)!r}, and must be a positive number of seconds with no unit")
    return float(number)
