"""A site's files and a run's rows as one JSON value that names no machine, and back."""

import json
import os
import re
import socket
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import asdict
from unittest.mock import patch

from tests.released.release import sample
from tests.released.tasks import Row

ROOT, HOST, PATH = "/home/user", "node1", "/usr/local/bin:/usr/bin:/bin"
QUEUE = f"work/.local-queue/{HOST}/queue.sqlite"
# Every job has a copy of these, and the samples have one for all.
RUNTIME = ("run.sh", "python_job.py")


@contextmanager
def site_at(root):
    """The connection `sample`, on a local backend whose user is at home in `root`."""
    extra = {"work_dir": f"{root}/work", "deployment": "prod", "poll_interval": 0.1, "slots": 4}
    connection = {"conn_type": "batch_local", "extra": {**extra, "submit_retry_intervals": [0.1]}}
    variables = {"HOME": str(root), "AIRFLOW_CONN_SAMPLE": json.dumps(connection)}
    with patch.dict("os.environ", variables), patch.object(socket, "gethostname", lambda: HOST):
        yield


def take(root, rows):
    """No job may be running."""
    files, runtime = {}, {}
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        if "__pycache__" in name:
            continue
        if path.is_dir():
            files[name] = None
        elif ".local-queue" not in name:
            text = path.read_text()
            if path.name in RUNTIME:
                runtime[path.name], text = text, None
            files[name] = [f"{path.stat().st_mode & 0o777:o}", text]
    taken = {
        "taken_at": int(time.time()),
        "rows": {task_id: asdict(row) for task_id, row in rows.items()},
        "files": files,
        "queue": _dump(root / QUEUE),
    }
    return json.loads(json.dumps(taken).replace(str(root), ROOT)), runtime


def restore(taken, root):
    """As if it had been taken just now, in `root`. Returns the rows."""

    def moved(number):
        is_a_time = abs(int(number[0]) - taken["taken_at"]) < 86400
        return str(int(number[0]) + is_a_time * (now - taken["taken_at"]))

    now = int(time.time())
    text = re.sub(r"(?<![\w.])\d{10}\b", moved, json.dumps(taken))
    here = json.loads(text.replace(ROOT, str(root)).replace(PATH, os.environ["PATH"]))
    for name, file in here["files"].items():
        if file is None:
            (root / name).mkdir()
        else:
            (root / name).write_text(sample("runtime")[(root / name).name] if file[1] is None else file[1])
            (root / name).chmod(int(file[0], 8))
    if here["queue"]:
        _load(here["queue"], root / QUEUE)
    return {task_id: Row(**row) for task_id, row in here["rows"].items()}


def _dump(path):
    if not path.exists():
        return None
    with closing(sqlite3.connect(path)) as queue:
        pragmas = {name: queue.execute(f"PRAGMA {name}").fetchone()[0] for name in ("user_version", "journal_mode")}
        schema = queue.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL").fetchall()
        tables = [name for kind, name, _ in schema if kind == "table"]
        return {
            "schema": [f"PRAGMA {name} = {value}" for name, value in pragmas.items()] + [sql for *_, sql in schema],
            "rows": {name: queue.execute(f"SELECT * FROM {name}").fetchall() for name in tables},
        }


def _load(dump, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as queue:
        queue.executescript(";".join(dump["schema"]))
        for name, rows in dump["rows"].items():
            for row in rows:
                queue.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(row))})", row)


def journals_in(taken):
    """Each journal's definition and entries."""
    for name, file in taken["files"].items():
        if name.endswith("/tree.json"):
            prefix = name.replace("tree.json", "journal/")
            count = sum(each.startswith(prefix) for each in taken["files"])
            entries = [json.loads(taken["files"][f"{prefix}{number}"][1]) for number in range(count)]
            yield json.loads(file[1])["definition"], entries
