"""What version 1 stored must stay readable: jobs outlive upgrades. Never edit the samples."""

import json
from datetime import timedelta

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._jobs.notes import WatchNotes
from airflow_provider_batch._model.attempt import Attempt
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.stored import encode

KEY = "afb1:prod:0a1b:2c3d:-1:1:0123456789ab"
HANDLE = {
    "version": 1,
    "scheduler": "slurm",
    "job_id": "227",
    "members": ["227_0-2", "227_7"],
    "cluster": "alpha",
    "key": KEY,
    "submitted_at": 1000.5,
    "directory": "/w/j",
    "marker": "/w/marker-1",
    "wrapped": True,
    "array": True,
}
STATUS = {
    "job_id": "227_1",
    "state": "failed",
    "cause": "out_of_memory",
    "starts": 1,
    "usage": {"wall_time": 300.0, "peak_memory": 4096, "node": "c12"},
    "requested": {"memory": 512, "walltime": 60.0},
}
ATTEMPT = {
    "version": 1,
    "conn_id": "hpc",
    "key": KEY,
    "try_number": 2,
    "max_tries": 3,
    "fingerprint": "ab",
    "begun_at": 1000.0,
    "raised": {"memory": 1024},
    "avoid_nodes": ["c1"],
    "handle": HANDLE,
    "released": True,
    "outcome": {"status": STATUS, "verdict": "retry", "message": "It failed.", "setbacks": [STATUS]},
}
ENDING = {"state": "cancelled", "cause": "held_timeout", "reason": "held", "at": 1100.0, "hold": "person"}
NOTES = {
    "version": 1,
    "status": STATUS,
    "timeline": [{"at": 1000.0, "state": "held", "reason": "JobHeldUser"}],
    "memories": {"227_1": {"state": "held", "since": 1000.0, "releases": 2, "ending": ENDING}},
    "verdict": "retry",
}


def read_notes(stored):
    return WatchNotes.parse(json.dumps(stored).encode())


def test_version_1_handle_round_trips():
    handle = JobHandle.from_json(HANDLE)
    assert (handle.members, handle.directory_of("227_7")) == (("227_0", "227_1", "227_2", "227_7"), "/w/j/7")
    assert handle.to_json() == HANDLE


def test_version_1_attempt_round_trips():
    attempt = Attempt.from_json(ATTEMPT)
    assert attempt.outcome.status.usage.wall_time == timedelta(minutes=5)
    assert attempt.to_json() == ATTEMPT


def test_version_1_watch_notes_round_trip():
    notes = read_notes(NOTES)
    assert notes.policy_states["227_1"].cancel_reason.cause == "held_timeout"
    assert {"version": 1, **encode(notes)} == NOTES


def test_handle_of_a_large_cluster_stays_small():
    handle = JobHandle("htcondor", "12", tuple(f"12.{index}" for index in range(10000)))
    assert handle.to_json()["members"] == ["12.0-9999"]
    assert JobHandle.from_json(handle.to_json()) == handle


@pytest.mark.parametrize(
    ("read", "sample"), [(JobHandle.from_json, HANDLE), (Attempt.from_json, ATTEMPT), (read_notes, NOTES)]
)
def test_newer_version_is_refused(read, sample):
    with pytest.raises(InvalidInput, match=r"version 99.*Upgrade"):
        read({**sample, "version": 99})


@pytest.mark.parametrize("stored", [{"version": 1}, {**HANDLE, "members": 3}, {**HANDLE, "job_id": None}])
def test_damaged_handle_is_bad_input(stored):
    with pytest.raises(InvalidInput, match="damaged"):
        JobHandle.from_json(stored)
