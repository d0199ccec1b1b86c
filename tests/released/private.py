"""Every private name that these tests need. When one moves or is renamed, change this file, and never a sample."""

import json

from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._jobs.replacements import Replacement
from airflow_provider_batch._model.attempt import Attempt, TreeEntry, Try
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import KEY_PATTERN, Owner, attempt_of, owner_prefix
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, Hold, State
from airflow_provider_batch._model.stored import decode, encode
from airflow_provider_batch._schedulers.htcondor.dag_files import Record
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.state import TreeState

RECORDS = {
    "batch_job": Attempt,
    "batch_tree": TreeEntry,
    "dag.json": Record,
    "definition": Definition,
    "exit": ExitRecord,
    "rules": Rules,
    "try": Try,
    "watch.json": WatchNotes,
}
WORDS = {"Cause": Cause, "Hold": Hold, "State": State, "Verdict": Verdict}


def rewritten(record, stored, *, complete=False):
    """Read as one of RECORDS and written again; with `complete`, defaults too."""
    return encode(decode(RECORDS[record], stored), complete=complete)


def _data(stored):
    return json.dumps(stored).encode()


# By the name of an entry or a file. Each reads a whole document as the package does, and gives what it has kept.
REOPEN = {
    "batch_job": lambda stored: Attempt.from_json(stored).to_json(),
    "batch_tree": lambda stored: TreeEntry.from_json(stored).to_json(),
    "exit": lambda stored: {"version": 1, **encode(ExitRecord.parse(_data(stored)), complete=True)},
    "watch.json": lambda stored: {
        "version": 1,
        "handle": reopen_handle(stored["handle"])[0],
        **encode(WatchNotes.parse(_data(stored))),
    },
    "successor": lambda stored: {
        "version": 1,
        "handle": (new := Replacement.parse(_data(stored)).handle) and new.to_json(),
    },
}


def reopen_handle(stored):
    """The handle written again, and the directory of each of its jobs."""
    handle = JobHandle.from_json(stored)
    return [handle.to_json(), {member: handle.directory_of(member) for member in handle.members}]


def key_is_of(key, deployment, owner, try_number):
    is_owners = key.startswith(owner_prefix(deployment, decode(Owner, owner)))
    return bool(KEY_PATTERN.fullmatch(key)) and is_owners and attempt_of(key) == try_number


def replay(definition, entries):
    """The state after each entry of a journal."""
    state = TreeState(decode(Definition, definition))
    for events in entries:
        state.apply(events)
        nodes = [
            [n.label, n.stage, n.attempts, n.failures, n.directory, n.result, n.failure and n.failure.verdict]
            for n in state.nodes
        ]
        yield [state.is_done, state.closed, state.room, sorted(state.intents), sorted(state.voided), nodes]


def view_app():
    from airflow_provider_batch.ui._app import app

    return app
