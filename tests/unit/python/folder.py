"""DAG files, loaded as Airflow loads them, whose functions run in a Python with no packages."""

import importlib.util
import itertools
import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.references import with_references
from airflow_provider_batch._model.result import MAX_RESULT_BYTES, check_fits_xcom, parse_result

HEADER = "from airflow.sdk import DAG, Variable, dag, task\n"
BARE_PYTHON = (sys.executable, "-S", "-E")


@dataclass
class Ended:
    directory: Path
    stdout: str
    stderr: str
    is_success: bool

    @property
    def result(self):
        """As Airflow would pass it on."""
        assert self.is_success, self.stderr
        data = (self.directory / "result").read_bytes()
        check_fits_xcom(value := parse_result(data, "result"), None)
        return with_references(value, lambda each: each | {"path": str(self.directory / each["path"])})

    @property
    def error(self):
        assert not self.is_success
        return self.stderr


class DagFolder:
    def __init__(self, path):
        self.path, self.python, self._numbers = path, BARE_PYTHON, itertools.count()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text).removeprefix("\n"))

    def load(self, text, name="pipeline.py"):
        """``HEADER`` is line 1. A function that the file gives to no DAG can be called later."""
        self.write({name: HEADER + textwrap.dedent(text).removeprefix("\n")})
        self.forget_modules()
        spec = importlib.util.spec_from_file_location(f"unusual_prefix_{next(self._numbers)}", self.path / name)
        self.module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        return self.module

    def forget_modules(self):
        importlib.invalidate_caches()
        for name, module in list(sys.modules.items()):
            places = (
                [vars(module).get("__file__"), *getattr(vars(module).get("__path__"), "_path", ())] if module else []
            )
            if any(str(each).startswith(str(self.path)) for each in places):
                del sys.modules[name]

    def operator(self, function, *args, **kwargs):
        with DAG("called") as dag:
            dag.fileloc = self.module.__file__
            return function(*args, **kwargs).operator

    def spec(self, operator, context=None, limit=MAX_RESULT_BYTES):
        return operator._function_spec(operator._shipment(), context or {}, operator.op_args, operator.op_kwargs, limit)

    def call(self, function, *args, **kwargs):
        return self.run(self.spec(self.operator(function, *args, **kwargs)).files)

    def run(self, files, env=None):
        directory = self.path.with_name(f"job-{next(self._numbers)}")
        for path, text in files.items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text)
        own = {"BATCH_RESULT": directory / "result", "BATCH_SPAWN": directory / "spawn", "BATCH_DIR": directory}
        argv = [*self.python, job_directory.PYTHON_RUNTIME]
        ended = subprocess.run(argv, cwd=directory, env=own | (env or {}), capture_output=True, text=True, timeout=120)
        return Ended(directory, ended.stdout, ended.stderr, not ended.returncode)


def call_of(files):
    return json.loads(files[job_directory.PYTHON_CALL])
