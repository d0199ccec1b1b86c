"""Every private name that these tests need. When one moves or is renamed, change this file, and never a sample."""

import json

from airflow_provider_batch._model.codec import decode, encode
from airflow_provider_batch._supervision.succession import Try
from airflow_provider_batch._supervision.successors import Successor
from airflow_provider_batch._supervision.watch_notes import Change, WatchNotes
from airflow_provider_batch._tree.entry import TreeEntry

from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.dag import Resumption
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import KEY_PATTERN, Owner, attempt_of, owner_prefix
from airflow_provider_batch._model.outcome import Outcome
from airflow_provider_batch._model.policy import Ending, Memory
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Rules, Verdict
from airflow_provider_batch._model.status import Cause, Hold, JobStatus, State, Usage
from airflow_provider_batch._schedulers.htcondor.dag_state import Record
from airflow_provider_batch._schedulers.local.launch import Launch
from airflow_provider_batch._tree.definition import Definition
from airflow_provider_batch._tree.state import TreeState

RECORDS = {
    "batch_job": Attempt,
    "batch_tree": TreeEntry,
    "cancel reason": Ending,
    "change of state": Change,
    "dag record": Record,
    "definition": Definition,
    "exit record": ExitRecord,
    "handle": JobHandle,
    "outcome": Outcome,
    "owner": Owner,
    "policy state": Memory,
    "resources": Resources,
    "resumption": Resumption,
    "rules": Rules,
    "status": JobStatus,
    "try": Try,
    "usage": Usage,
    "watch notes": WatchNotes,
}
WORDS = {"cause": Cause, "hold": Hold, "state": State, "verdict": Verdict}


def rewritten(record, stored, *, complete=False):
    """Read as one of RECORDS and written again; with `complete`, defaults too."""
    return encode(decode(RECORDS[record], stored), complete=complete)


def _data(stored):
    return json.dumps(stored).encode()


# Each reads a whole stored document as the package does, and gives what it would store of it.
REOPEN = {
    "handle": lambda stored: JobHandle.from_json(stored).to_json(),
    "batch_job": lambda stored: Attempt.from_json(stored).to_json(),
    "batch_tree": lambda stored: TreeEntry.from_json(stored).to_json(),
    "exit": lambda stored: {"version": 1, **encode(ExitRecord.parse(_data(stored)))},
    "watch.json": lambda stored: {"version": 1, "handle": stored["handle"], **encode(WatchNotes.parse(_data(stored)))},
    "successor": lambda stored: {
        "version": 1,
        "handle": (new := Successor.parse(_data(stored)).handle) and new.to_json(),
    },
    "dag.json": lambda stored: json.loads(decode(Record, stored).to_bytes()),
    "launch": lambda stored: json.loads(Launch.loads(json.dumps(stored)).dumps()),
}


def directories_of(stored_handle):
    handle = JobHandle.from_json(stored_handle)
    return {member: handle.directory_of(member) for member in handle.members}


def key_is_of(key, deployment, owner, try_number):
    is_owners = key.startswith(owner_prefix(deployment, decode(Owner, owner)))
    return bool(KEY_PATTERN.fullmatch(key)) and is_owners and attempt_of(key) == try_number


def tree_fingerprint(definition, first_event):
    return decode(Definition, definition).fingerprint(first_event)


def replay(definition, entries):
    """The state after each entry of a journal."""
    state = TreeState(decode(Definition, definition))
    for events in entries:
        state.apply(events)
        yield {
            "done": state.is_done,
            "result": state.result if state.is_done else None,
            "closed": state.closed,
            "code": state.code,
            "room": state.room,
            "retries": state.definition.retries,
            "intents": sorted(state.intents),
            "voided": sorted(state.voided),
            "released": {key: batch.released for key, batch in state.batches.items()},
            "plans": {str(wave): list(nodes) for wave, nodes in state.plans.items()},
            "totals": {kind: [each.nodes, each.retries, each.wall_time] for kind, each in state.totals.items()},
            "nodes": [
                [
                    *(node.label, node.stage, node.attempts, node.setbacks, node.fate, node.directory, node.result),
                    *(node.failure and node.failure.verdict, encode(node.request.resources)),
                ]
                for node in state.nodes
            ],
        }


def view_app():
    from airflow_provider_batch.ui._app import app

    return app
