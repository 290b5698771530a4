"""Links and jobs, kept in SQLite. A write is on disk when its method returns.

The journal is SQLite's default, not a write-ahead log: reading then needs no free space, so a full disk still serves.
"""

import errno
import json
import math
import os
import secrets
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from axiscope import AxiscopeError

DATABASE = "store.sqlite3"
ROW_BYTES = 128  # what a link takes beside its document, for its id, its date and the index

Result = TypeVar("Result")

# Entry n takes a store from format n to n + 1. Add entries; never change one, since stores in use have run it.
MIGRATIONS = [
    [
        "CREATE TABLE links (id TEXT PRIMARY KEY, created TEXT DEFAULT CURRENT_TIMESTAMP, document TEXT NOT NULL)",
        "CREATE TABLE jobs (id TEXT PRIMARY KEY, created TEXT DEFAULT CURRENT_TIMESTAMP, document TEXT NOT NULL)",
    ],
]


def new_id() -> str:
    """128 random bits. Knowing an id is all it takes to read what it names."""
    return secrets.token_hex(16)


class Database:
    """Each operation opens its own connection, so threads and processes may share a store."""

    def __init__(self, directory: Path) -> None:
        """Open the store in `directory`, creating or upgrading it. Raises AxiscopeError if it cannot be used."""
        self._database = directory / DATABASE
        self._outputs = directory.absolute() / "outputs"
        self._turn = threading.Lock()  # SQLite's own lock is polled, and some waiter always loses for seconds
        self._writing = threading.Lock()
        self._unwritten: deque[tuple[Callable[[sqlite3.Connection], Any], Future[Any]]] = deque()
        self._counted = 0, 0  # the last link that was counted, and the bytes up to it
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._migrate()
        except (OSError, sqlite3.Error) as error:
            raise AxiscopeError(f"Cannot open the store {self._database}: {error}.") from None

    def add_link(self, document: dict[str, Any], most_bytes: float = math.inf) -> str | None:
        """The link's id. If all links would take more than `most_bytes`, that of an equal link, or else None."""
        try:
            link_id, text = new_id(), json.dumps(document, allow_nan=False)
        except ValueError:  # 1e999 is read as infinity, and a browser could not read that back
            raise AxiscopeError("A link cannot hold a number that is too large for a 64-bit float.") from None

        def insert(database: sqlite3.Connection) -> bool:
            if self._link_bytes(database) + len(text) + ROW_BYTES > most_bytes:
                return False
            database.execute("INSERT INTO links (id, document) VALUES (?, ?)", (link_id, text))
            return True

        if self._write(insert):
            return link_id
        with self._transaction() as database:
            row = database.execute("SELECT id FROM links WHERE document = ?", (text,)).fetchone()
        return None if row is None else str(row[0])

    def _link_bytes(self, database: sqlite3.Connection) -> int:
        """Links are only ever added, so only those are read that are new since the last count, by any server."""
        last, total = self._counted
        query = "SELECT max(rowid), total(length(document) + ?) FROM links WHERE rowid > ?"
        newest, added = database.execute(query, (ROW_BYTES, last)).fetchone()
        if newest is not None and not database.total_changes:  # what this transaction wrote may yet be undone
            self._counted = newest, total + int(added)
        return total + int(added)

    def link(self, link_id: str) -> dict[str, Any] | None:
        return self._document("SELECT document FROM links WHERE id = ?", link_id)

    def linked_uploads(self) -> set[str]:
        """The id of every upload that some link needs."""
        with self._transaction() as database:
            rows = database.execute("""SELECT document FROM links WHERE instr(document, '"upload"')""")
            return {json.loads(document)["request"]["program"].get("upload") for (document,) in rows} - {None}

    def save_job(self, job_id: str, document: dict[str, Any]) -> None:
        self._outputs.mkdir(exist_ok=True)
        upsert = "INSERT INTO jobs (id, document) VALUES (?, ?)"
        upsert += " ON CONFLICT (id) DO UPDATE SET document = excluded.document"
        values = job_id, json.dumps(document)
        self._write(lambda database: database.execute(upsert, values).rowcount)

    def job(self, job_id: str) -> dict[str, Any] | None:
        return self._document("SELECT document FROM jobs WHERE id = ?", job_id)

    def outputs_path(self, job_id: str) -> Path:
        return self._outputs / f"{job_id}.npz"

    def timeline_path(self, job_id: str) -> Path:
        return self._outputs / f"{job_id}.timeline.json"

    def delete_files(self, job_id: str) -> None:
        self.outputs_path(job_id).unlink(missing_ok=True)
        self.timeline_path(job_id).unlink(missing_ok=True)

    def forget_jobs(self, *, keep: int) -> None:
        """Delete all but the latest jobs, with their files."""
        with self._transaction() as database:
            old = database.execute("SELECT id FROM jobs ORDER BY rowid DESC LIMIT -1 OFFSET ?", (keep,)).fetchall()
            database.executemany("DELETE FROM jobs WHERE id = ?", old)
            for (job_id,) in old:
                self.delete_files(job_id)

    def copy_to(self, directory: Path) -> "Database":
        """A new store with what this one holds at one instant, whoever is writing to it."""
        with self._transaction() as database, closing(sqlite3.connect(directory / DATABASE)) as copy:
            database.backup(copy)
        return Database(directory)

    def _write(self, change: Callable[[sqlite3.Connection], Result]) -> Result:
        """A commit waits for the disk five times, so the writes that arrive meanwhile share the next, and its fate."""
        mine: Future[Result] = Future()
        self._unwritten.append((change, mine))
        with self._writing:
            if not mine.done():
                batch = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
                try:
                    with self._transaction() as database:
                        database.execute("BEGIN IMMEDIATE")  # no other server may write after a change has read
                        results = [change(database) for change, _ in batch]
                except Exception as error:
                    for _, outcome in batch:
                        outcome.set_exception(error)
                else:
                    for (_, outcome), result in zip(batch, results, strict=True):
                        outcome.set_result(result)
        return mine.result()

    def _document(self, query: str, key: str) -> dict[str, Any] | None:
        with self._transaction() as database:
            row = database.execute(query, (key,)).fetchone()
        return None if row is None else dict(json.loads(row[0]))

    def _migrate(self) -> None:
        with self._transaction() as database:
            database.execute("BEGIN IMMEDIATE")  # two servers may start at once
            (found,) = database.execute("PRAGMA user_version").fetchone()
            if found > len(MIGRATIONS):
                raise AxiscopeError(
                    f"The store {self._database} has format {found}, and this Axiscope reads formats up to "
                    f"{len(MIGRATIONS)}. Upgrade Axiscope, or set AXISCOPE_DATA_DIR to another folder."
                )
            for version, statements in enumerate(MIGRATIONS[found:], start=found + 1):
                for statement in statements:
                    database.execute(statement)
                database.execute(f"PRAGMA user_version = {version}")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._turn, closing(sqlite3.connect(self._database, timeout=30)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")  # a commit must outlive a power cut
                yield database
        except sqlite3.OperationalError as error:
            # With no room even for an empty journal, SQLite says only that it cannot open a file.
            disk = os.statvfs(self._database.parent)
            if disk.f_bavail == 0 or (disk.f_files and disk.f_favail == 0):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            raise
