"""Real local jobs that belong to tasks, and a stand-in for what Airflow's database says of those."""

from dataclasses import replace

from airflow_provider_batch import JobSpec
from airflow_provider_batch._admin.inventory import TaskRecord
from airflow_provider_batch._airflow.connections import run_on_site, settings_of
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.key import Owner, owner_prefix
from tests.testbed.trees import Transcript

OWNER = Owner("dag", "run", "task")


class Records:
    def __init__(self):
        self.tasks = {}
        self.unfinished_runs = set()
        self.has_dags = True
        self.values = []

    def set(self, owner, state, *, max_tries=0, job=None, tree=None, **more):
        self.tasks[owner] = TaskRecord(state, state in ("success", "failed"), max_tries, job, tree, **more)

    def is_empty(self):
        return not self.has_dags

    def owners(self, deployment, keys):
        return {key: each for key in keys for each in self.tasks if key.startswith(owner_prefix(deployment, each))}

    def task(self, owner):
        return self.tasks.get(owner)

    def is_run_unfinished(self, owner):
        return owner.run_id in self.unfinished_runs

    def values_with_references(self):
        return iter(self.values)


def submit_for(backend, owner=OWNER, command="sleep 300", conn_id=None):
    """The attempt that a task's first try would have saved."""

    async def submit(site):
        run = JobRun(site, JobSpec(command=command), Try(owner, 1), MemoryStore(), Transcript(), settings_of)
        await run.start()
        return run.attempt

    attempt = run_on_site(conn_id or backend.conn_id, submit)
    backend._handles.append(attempt.handle.to_json())
    return attempt


def entry(attempt, **changes):
    return replace(attempt, **changes).to_json()
