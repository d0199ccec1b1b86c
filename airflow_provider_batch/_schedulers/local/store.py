"""The file that holds one host's queue."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.status import Hold, State
from airflow_provider_batch._schedulers.local.launch import Outcome

VERSION = 1
_FILE = "queue.sqlite"

_SCHEMA = f"""
PRAGMA user_version = {VERSION};
CREATE TABLE ids (last INTEGER NOT NULL);
INSERT INTO ids VALUES (0);
CREATE TABLE submissions (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, handle TEXT NOT NULL, submitted_at REAL NOT NULL,
    member_format TEXT NOT NULL, env TEXT NOT NULL, slots INTEGER NOT NULL, max_running INTEGER
);
CREATE TABLE jobs (
    submission INTEGER NOT NULL, position INTEGER NOT NULL, launch TEXT NOT NULL,
    cpus INTEGER NOT NULL, memory INTEGER, walltime REAL,
    state TEXT NOT NULL, since REAL NOT NULL, hold TEXT, reason TEXT NOT NULL DEFAULT '',
    starts INTEGER NOT NULL DEFAULT 0, supervisor TEXT, started_at REAL, ended_at REAL, cancel_reason TEXT,
    cause TEXT, exit_code INTEGER, signal INTEGER, cpu_time REAL, peak_memory INTEGER,
    PRIMARY KEY (submission, position)
);
CREATE INDEX jobs_by_state ON jobs (state, submission, position);
PRAGMA journal_mode = WAL;
"""

JOBS = "SELECT * FROM jobs JOIN submissions ON id = submission"


class Store:
    """
    An open queue, for one thread. A job is a row of ``jobs``, with ``memory`` in MiB and times in seconds.

    :param lock_timeout: seconds to wait for another process's transaction
    """

    def __init__(self, directory: str, *, lock_timeout: float) -> None:
        self.directory = directory
        path = os.path.join(directory, _FILE)
        if not os.path.exists(path):
            _create(path)
        self._database = sqlite3.connect(path, timeout=lock_timeout, isolation_level=None)
        self._database.row_factory = sqlite3.Row
        self.execute = self._database.execute
        self.execute_many = self._database.executemany
        # A start that a power cut erased from the file would be made again.
        self.execute("PRAGMA synchronous = FULL")
        if (version := self.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            self.close()
            raise InvalidInput(
                f"{path} has format version {version}, and this release reads version {VERSION}. "
                "Upgrade airflow-provider-batch, or give the connection another work_dir."
            )

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """No other process changes the queue during the block."""
        self.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def update(self, job: sqlite3.Row, **columns: Any) -> None:
        # A reason may quote a file name that is not UTF-8, which SQLite refuses.
        values = [
            each.encode(errors="replace").decode() if isinstance(each, str) else each for each in columns.values()
        ]
        self.execute(
            f"UPDATE jobs SET {', '.join(f'{name} = ?' for name in columns)} WHERE submission = ? AND position = ?",
            (*values, job["submission"], job["position"]),
        )

    def finish(self, job: sqlite3.Row, outcome: Outcome) -> None:
        hold = Hold.PERMANENT if outcome.state is State.HELD else None
        self.update(job, **outcome._asdict(), since=(now := time.time()), ended_at=now, hold=hold)

    def running(self) -> list[sqlite3.Row]:
        return self.execute(f"{JOBS} WHERE state = 'running'").fetchall()

    def job_of(self, supervisor: str) -> sqlite3.Row | None:
        query = f"{JOBS} WHERE state = 'running' AND supervisor = ?"
        job: sqlite3.Row | None = self.execute(query, (supervisor,)).fetchone()
        return job


def has_queue(directory: str) -> bool:
    """A queue that cannot be looked at counts as there, so that opening it says what is wrong."""
    try:
        os.stat(os.path.join(directory, _FILE))
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _create(path: str) -> None:
    """Many processes may do this at once, so the file gets its name only when it is complete."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}"
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
    with open(draft, "rb") as written:
        os.fsync(written.fileno())
    with suppress(FileExistsError):
        os.link(draft, path)
    os.unlink(draft)
