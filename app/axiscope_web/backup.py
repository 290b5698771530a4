"""Copies what cannot be made again, while a server runs: `python -m axiscope_web.backup FOLDER`."""

import shutil
import sqlite3
import tempfile
from pathlib import Path

import typer

from axiscope import AxiscopeError
from axiscope.system.storage import data_directory
from axiscope_web.storage.store import DATABASE, Database
from axiscope_web.storage.uploads import flush, is_intact


def back_up(source: Path, destination: Path) -> list[str]:
    """Make a new data folder, which appears whole or not at all. Returns the linked uploads that it lacks intact."""
    if not (source / DATABASE).is_file():
        raise AxiscopeError(f"There is no store in {source}. Set AXISCOPE_DATA_DIR as the server has it.")
    if destination.exists():
        raise AxiscopeError(f"{destination} exists. Name a new folder.")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix="partial-") as scratch:
            draft = Path(scratch, "data")
            damaged = _copy(source, draft)
            for path in (*draft.rglob("*"), draft):
                flush(path)
            draft.rename(destination)
        flush(destination.parent)
    except (OSError, sqlite3.Error) as error:
        raise AxiscopeError(f"No backup was made in {destination}: {error}.") from None
    return damaged


def _copy(source: Path, draft: Path) -> list[str]:
    (draft / "uploads").mkdir(parents=True)
    # The store goes first. The uploads of its links were there by then, and are never deleted.
    uploads = [Path("uploads", name) for name in sorted(Database(source).copy_to(draft).linked_uploads())]
    records = [
        path.relative_to(source) for kept in ("tuning/*/*.json", "calibration/*.json") for path in source.glob(kept)
    ]
    for name in (*uploads, *records):
        if (source / name).is_file():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, draft / name)
    return [name.name for name in uploads if not is_intact(draft / name)]


def main(folder: Path) -> None:
    """Copy the links, the uploads that they need, the tuning records and the calibrations into a new FOLDER."""
    try:
        damaged = back_up(data_directory(), folder)
    except AxiscopeError as error:
        raise SystemExit(error.message) from None
    if damaged:
        raise SystemExit(f"The backup is in {folder}, but these uploads are missing or damaged: {', '.join(damaged)}.")
    print(f"The backup is in {folder}.")


if __name__ == "__main__":
    typer.run(main)
