import pytest

from airflow_provider_batch._model.status import Cause, Hold, State
from airflow_provider_batch._schedulers.htcondor import ads


@pytest.mark.parametrize(
    ("attributes", "state", "cause"),
    [
        ({"JobStatus": 4}, State.FAILED, Cause.UNKNOWN),
        ({"JobStatus": 4, "ExitBySignal": True, "ExitSignal": 9, "ExitCode": 0}, State.FAILED, Cause.SIGNAL),
        ({"JobStatus": 3, "LastJobStatus": 4, "ExitCode": 0}, State.SUCCEEDED, None),
        ({"JobStatus": 5, "LastJobStatus": 4, "ExitCode": 1}, State.FAILED, Cause.EXIT),
        ({"JobStatus": 5, "LastJobStatus": 3}, State.CANCELLED, Cause.REMOVED),
        ({"JobStatus": 3, "LastJobStatus": 2, "ExitCode": 0}, State.CANCELLED, Cause.REMOVED),
        ({"JobStatus": 2, "ExitBySignal": True, "ExitSignal": 15}, State.RUNNING, None),
        ({"JobStatus": 6, "ExitCode": 0}, State.RUNNING, None),
        ({"JobStatus": 7}, State.RUNNING, None),
        ({"JobStatus": 5, "HoldReasonCode": 16}, State.QUEUED, None),
        ({"JobStatus": 99, "ExitCode": 0}, State.HELD, None),
    ],
)
def test_status_decides_before_exit_attributes_and_an_end_stands(attributes, state, cause):
    status = ads.status_of({"ClusterId": 1, "ProcId": 0, **attributes}, 0, None)
    assert (status.state, status.cause) == (state, cause)


@pytest.mark.parametrize(
    ("code", "subcode", "reason", "hold"),
    [
        (1, 102, "uses too much memory; job not found", Hold.PERSON),
        (4, 0, "", Hold.CREDENTIAL),
        (12, 2, "", Hold.PERMANENT),
        (13, 62, "plugin timed out", Hold.TRANSIENT),
        (13, 1, "the token has expired", Hold.CREDENTIAL),
        (34, 0, "Job has gone over cgroup limit", Hold.MEMORY),
        (34, 104, "", Hold.DISK),
        (21, 102, "", Hold.MEMORY),
        (21, 103, "", Hold.WALLTIME),
        (26, 0, "Job exceeded its wall time", Hold.WALLTIME),
        (3, 0, "expression 'ResidentSetSize > 5000' evaluated to TRUE", Hold.MEMORY),
        (26, 0, "expression 'MemoryUsage > 5 || RemoteWallClockTime > 9' evaluated to TRUE", Hold.OTHER),
        (47, 0, "", Hold.WALLTIME),
        (2, 0, "Job not found", Hold.PERMANENT),
        (1234, 0, "", Hold.OTHER),
        (None, None, "", Hold.OTHER),
    ],
)
def test_holds_are_classed_by_what_would_heal_them(code, subcode, reason, hold):
    assert ads.hold_kind(code, subcode, reason) is hold
