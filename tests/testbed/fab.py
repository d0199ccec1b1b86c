"""A second API server on the testbed's database, under the FAB auth manager, which gives rights for each DAG."""

import json
import sys
import sysconfig
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import httpx

from tests.testbed import machine
from tests.testbed.airflow import Airflow
from tests.testbed.ports import reserved
from tests.testbed.service import Service
from tests.testbed.waiting import wait_for

MANAGER = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
# What Airflow's own pages ask for, besides the right on the DAG itself.
_TO_READ_A_DAG = ("Website", "Plugins", "DAG Runs", "DAG Versions", "Task Instances", "Task Logs")
_ADD_USERS = """
import json, sys
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder
from airflow.providers.fab.auth_manager.models.db import FABDBManager
from airflow.utils.session import create_session

with create_session() as session:
    FABDBManager(session).initdb()
with get_application_builder() as builder:
    security = builder.sm
    security.sync_roles()
    for name, resources in json.load(sys.stdin).items():
        role = security.add_role(f"role of {name}") if resources else security.find_role("Admin")
        for resource in resources:
            security.add_permission_to_role(role, security.create_permission("can_read", resource))
        assert security.find_user(name) or security.add_user(name, name, name, f"{name}@example.org", role, name)
"""


def _python_with_fab(directory):
    """It sees all of our own environment. Installed there, FAB would be part of every other test's Airflow."""
    python, ready = directory / "bin/python", directory / "ready"
    if not ready.exists():
        machine.run(sys.executable, "-m", "venv", "--clear", "--without-pip", directory)
        packages = Path(sysconfig.get_path("purelib", vars={"base": directory}))
        (packages / "airflow.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        wanted = ["apache-airflow-providers-fab", f"apache-airflow-core=={version('apache-airflow-core')}"]
        machine.run(python, "-m", "pip", "install", "--quiet", "--no-compile", *wanted, timeout=900)
        ready.touch()
    return python


class FabServer:
    """Its users are "admin", and one named after each of `dag_ids`, who may read that DAG and nothing else."""

    login = Airflow.login

    def __init__(self, airflow, port, dag_ids, **environment):
        self._airflow, self._port, self._dag_ids = airflow, port, dag_ids
        self.url = f"http://127.0.0.1:{port}"
        self._service = Service(airflow.home, "api-server-fab")
        self._environment = {
            **airflow.environment,
            "AIRFLOW__CORE__AUTH_MANAGER": MANAGER,
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__METRICS__STATSD_ON": "False",
            **environment,
        }

    def __enter__(self):
        python = _python_with_fab(self._airflow.home.with_name(f"fab-{self._port}-{version('apache-airflow-core')}"))
        users = {"admin": [], **{each: [*_TO_READ_A_DAG, f"DAG:{each}"] for each in self._dag_ids}}
        machine.run(python, "-c", _ADD_USERS, input=json.dumps(users), env=self._environment, timeout=600)
        with ExitStack() as undo:
            undo.enter_context(reserved([self._port]))
            self._service.start(python, "-m", "airflow", "api-server", "--apps", "core", env=self._environment)
            undo.callback(self._service.kill)
            wait_for(self._is_up, 300, "the API server with FAB", interval=0.5, details=self._service.tail)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def _is_up(self):
        assert self._service.is_running(), self._service.tail(40)
        try:
            return httpx.get(f"{self.url}/api/v2/version", timeout=60, trust_env=False).is_success
        except httpx.TransportError:
            return False
