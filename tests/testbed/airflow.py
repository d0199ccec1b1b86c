"""A real Airflow on loopback: api-server, scheduler, dag-processor and triggerer, on PostgreSQL."""

import json
import os
import re
import shutil
import sys
import uuid
from contextlib import ExitStack
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

import httpx

from tests.testbed import machine
from tests.testbed.airflow_settings import USERS, airflow_environment
from tests.testbed.dag_run import DagRun
from tests.testbed.postgres import Postgres
from tests.testbed.service import Service
from tests.testbed.waiting import wait_for

PROJECT = Path(__file__).parents[2]
AIRFLOW = (sys.executable, "-m", "airflow")
COMPONENTS = {"api-server": [], "scheduler": ["--skip-serve-logs"], "dag-processor": []}
DEFINES_DAG = re.compile(rb"\bDAG\(|^\s*@dag\b", re.MULTILINE)


class Airflow:
    """Within `with Airflow(site) as airflow`, Airflow is up and can reach the site's schedulers.

    One that was up already (see `python -m tests.testbed`) gets a new triggerer, which loads today's code,
    and is left up. `environment` adds to the variables of the components that are started.
    """

    def __init__(self, site, environment=None):
        # Outside the site's own folder, and kept afterwards for its logs.
        self.home = site.share.parents[1] / f"airflow-{site.port}"
        self.dags_folder = self.home / "dags"
        self.url = f"http://127.0.0.1:{site.port + 6}"
        self.database = Postgres(self.home, site.port + 7)
        self.components = {name: Service(self.home, name) for name in COMPONENTS}
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTEST"))},
            **site.environment,
            **airflow_environment(home=self.home, api_port=site.port + 6, database_url=self.database.url),
            "PYTHONPATH": str(PROJECT),
            "no_proxy": "127.0.0.1,localhost",
            **(environment or {}),
        }

    def __enter__(self):
        with ExitStack() as undo:
            if not all(service.is_running() for service in [self.database.service, *self.components.values()]):
                self._stop()
                undo.callback(self._stop)
                self._start()
            self._replace_triggerers()
            self._wait(self._is_healthy, "Airflow to start", timeout=300)
            self.client = undo.enter_context(self.login("admin"))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def login(self, user):
        """An httpx client for "admin" or "viewer", with `url` as its base; use it in a `with` block."""
        credentials = {"username": user, "password": user}
        reply = httpx.post(f"{self.url}/auth/token", json=credentials, timeout=60, trust_env=False)
        headers = {"Authorization": f"Bearer {reply.raise_for_status().json()['access_token']}"}
        # Without keep-alive, no request can meet the server closing an idle connection.
        limits = httpx.Limits(max_keepalive_connections=0)
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, limits=limits, trust_env=False)

    def api(self, method, path, **options):
        """Call the REST API as admin, and return the JSON of a reply that must be a success."""
        response = self.client.request(method, f"/api/v2{path}", **options)
        if not response.is_success:
            raise RuntimeError(f"{method} {path} gave {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def cli(self, *args, check=True):
        return machine.run(*AIRFLOW, *args, check=check, timeout=300, env=self.environment, cwd=self.home)

    def sql(self, query, *parameters):
        return self.database.sql(query, *parameters)

    def add_connection(self, conn_id, *, extra=None, **fields):
        """Store a connection in the database, in place of any with this id."""
        self.sql("DELETE FROM connection WHERE conn_id = %s", conn_id)
        self.api("POST", "/connections", json={"connection_id": conn_id, "extra": json.dumps(extra or {}), **fields})

    def add_dags(self, *paths):
        """Copy files, and the contents of directories, into the DAGs folder, and wait until they are parsed."""
        files = {}
        for path in map(Path, paths):
            if path.is_dir():
                inside = [file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
                files |= {file.relative_to(path): (file.read_bytes(), file.stat().st_mode) for file in inside}
            else:
                files[Path(path.name)] = (path.read_bytes(), path.stat().st_mode)
        self._install(files)

    def add_dag_source(self, name, text):
        self._install({Path(name).with_suffix(".py"): (text.encode(), 0o644)})

    def trigger(self, dag_id, conf=None):
        run_id = f"run_{uuid.uuid4().hex[:8]}"
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf or {}}
        self.api("POST", f"/dags/{dag_id}/dagRuns", json=body)
        return DagRun(self, dag_id, run_id)

    def start_triggerer(self):
        """Start one more triggerer, and wait for its first heartbeat. It becomes `self.triggerer`."""
        since = datetime.now(timezone.utc)
        self.triggerer = Service(self.home, f"triggerer-{len(self._triggerers()):03}")
        self.triggerer.start(*AIRFLOW, "triggerer", "--skip-serve-logs", env=self.environment)
        query = (
            "SELECT id FROM job WHERE job_type = 'TriggererJob' AND start_date > %s AND latest_heartbeat > start_date"
        )
        self._wait(lambda: self.sql(query, since), "the triggerer's first heartbeat", timeout=300)
        return self.triggerer

    def restart(self, **environment):
        """Restart the triggerer and the scheduler, whose workers run the tasks, with these variables changed."""
        self.environment |= environment
        self.components["scheduler"].stop()
        self.components["scheduler"].start(*AIRFLOW, "scheduler", *COMPONENTS["scheduler"], env=self.environment)
        self._replace_triggerers()

    def restore_triggerer(self):
        """Get back to exactly one triggerer, running and not frozen. Costs nothing if that is so already."""
        running = [triggerer for triggerer in self._triggerers() if triggerer.is_running()]
        if not running:
            return self.start_triggerer()
        *others, self.triggerer = running
        for other in others:
            other.stop()
        self.triggerer.thaw()
        return self.triggerer

    def log_tails(self):
        services = [*self.components.values(), *self._triggerers()[-2:]]
        return "\n".join(service.tail() for service in services)

    def _start(self):
        shutil.rmtree(self.home, ignore_errors=True)
        self.dags_folder.mkdir(parents=True)
        (self.home / "passwords.json").write_text(json.dumps({user: user for user in USERS}))
        self.database.start()
        self._create_tables()
        for name, options in COMPONENTS.items():
            self.components[name].start(*AIRFLOW, name, *options, env=self.environment)

    def _create_tables(self):
        cache = self.home.with_name(f"airflow-{version('apache-airflow-core')}.sql")
        if cache.exists():
            self.database.restore(cache.read_text())
        else:
            self.cli("db", "migrate")
            dump = self.home / "tables.sql"
            dump.write_text(self.database.dump())
            dump.replace(cache)

    def _stop(self):
        for service in [*self._triggerers(), *self.components.values()]:
            service.kill()
        self.database.stop()

    def _triggerers(self):
        return [Service(self.home, file.stem) for file in sorted(self.home.glob("triggerer-*.pid"))]

    def _replace_triggerers(self):
        for triggerer in self._triggerers():
            triggerer.stop()
        self.start_triggerer()

    def _is_healthy(self):
        try:
            health = httpx.get(f"{self.url}/api/v2/monitor/health", trust_env=False).json()
        except httpx.TransportError:
            return False
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "dag_processor", "triggerer"))

    def _wait(self, condition, what, timeout):
        def checked():
            if ended := [name for name, service in self.components.items() if not service.is_running()]:
                raise RuntimeError(f"Waited for {what}, but {ended} ended\n{self.log_tails()}")
            return condition()

        return wait_for(checked, timeout, what, interval=0.5, details=self.log_tails)

    def _install(self, files):
        """Write {relative path: (content, mode)}, and wait for those that define a DAG."""
        dag_files = {name for name, (text, _) in files.items() if name.suffix == ".py" and DEFINES_DAG.search(text)}
        for name in sorted(files, key=dag_files.__contains__):  # what a DAG imports or reads goes first
            content, mode = files[name]
            target = self.dags_folder / name
            if not target.exists() or target.read_bytes() != content:
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = self.home / "dag.draft"
                draft.write_bytes(content)
                draft.chmod(mode)
                draft.replace(target)
        for name in dag_files:
            self._wait(lambda name=name: self._is_parsed(name), f"{name} to be parsed", timeout=180)

    def _is_parsed(self, name):
        written = datetime.fromtimestamp((self.dags_folder / name).stat().st_mtime, timezone.utc)
        errors = "SELECT stacktrace FROM import_error WHERE filename = %s AND timestamp > %s"
        if rows := self.sql(errors, str(name), written):
            raise AssertionError(f"{name} cannot be imported:\n{rows[0][0]}")
        dags = "SELECT dag_id FROM dag WHERE relative_fileloc = %s AND last_parsed_time > %s AND NOT is_stale"
        return self.sql(dags, str(name), written)
