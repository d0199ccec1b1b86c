"""Tracker and poller against a scripted scheduler, for faults that a real one cannot be made to show on cue."""

import asyncio
import itertools
import json
import logging
import time

import pytest

from airflow_provider_batch import ActionResult, Cause, InvalidInput, JobStatus, Outage, State
from airflow_provider_batch._jobs import follow
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model import policy
from airflow_provider_batch._model.errors import Unreachable
from airflow_provider_batch._model.exit_record import ExitRecord
from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Rules
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._schedulers.base import Snapshot
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._site.tracker import Tracker, look

LOG = logging.getLogger("watching")
DOWN = Outage("connection refused")
RECORD = {"version": 1, "exit_code": 0, "signal": None, "stopped": False, "started": 1, "ended": 2, "node": "c1"}
RECORD |= {"cpu": "0m1.0s 0m0.5s", "result_bytes": 0, "spawn_bytes": 0}


class ScriptedScheduler:
    """Each step is the state of every job, None for no job, or an error. The last step repeats."""

    title, enforces_walltime = "Scripted", True
    history_lag, forgets_unstarted = 0, False

    def __init__(self, queue, history):
        self._queue, self._history = (itertools.chain(steps, itertools.repeat(steps[-1])) for steps in (queue, history))
        self.queries = []

    async def query(self, handles):
        if any(handle.job_id == "bad" for handle in handles):
            raise InvalidInput("no such cluster")
        self.queries.append(len(handles))
        return Snapshot(time.time(), self._answer(next(self._queue), handles))

    async def why_unseen(self, handle):
        return None

    async def history(self, handles):
        return self._answer(next(self._history), handles)

    def explain(self, status, stderr_tail):
        return status

    def _answer(self, step, handles):
        if isinstance(step, Exception):
            raise step
        return [{job: JobStatus(job, State(step)) for job in handle.members if step} for handle in handles]


def site_with(queue, history=(None,), **extra):
    site = Site(Settings.parse({}, conn_id="c", conn_type="slurm", poll_interval=0.1, **extra))
    site.scheduler = ScriptedScheduler(queue, history)
    return site


def handle(job="1", directory=None):
    return JobHandle("slurm", job, (job,), directory=directory and str(directory), wrapped=bool(directory))


def write_record(directory, **changes):
    (directory / ".batch").mkdir(exist_ok=True)
    (directory / ".batch/exit").write_text(json.dumps(RECORD | changes))


def states_seen(queue, history=(None,), directory=None):
    async def main():
        site, tracker, seen = site_with(queue, history), Tracker(handle(directory=directory)), []
        for _ in queue:
            await look(site, [tracker])
            seen.append(tracker.statuses["1"].state)
        return seen

    return asyncio.run(main())


def test_final_state_never_goes_back():
    tracker = Tracker(handle())
    for state in ("running", "failed", "running", "succeeded", "lost"):
        tracker.see(JobStatus("1", State(state)))
    assert (tracker.statuses["1"].state, tracker.open) == ("failed", {})


def test_request_that_the_scheduler_stops_showing_is_no_news():
    tracker = Tracker(handle())
    tracker.see(JobStatus("1", State.RUNNING, requested=Resources(cpus=1, memory=5)))
    tracker.changed.clear()
    tracker.see(JobStatus("1", State.RUNNING, requested=Resources(cpus=1)))
    assert not tracker.changed


def test_job_is_lost_only_after_three_misses_in_a_row_and_can_come_back():
    queue = ["running", None, None, "running", None, None, None, "running"]
    assert states_seen(queue) == ["running"] * 6 + ["lost", "running"]


def test_job_is_not_forgotten_while_the_history_may_still_be_behind(monkeypatch):
    monkeypatch.setattr(ScriptedScheduler, "history_lag", 3600)
    assert states_seen(["running"] + [None] * 6, [None] * 5 + ["failed"]) == ["running"] * 6 + ["failed"]


def test_history_that_lags_or_is_down_makes_no_job_lost():
    history = [None, DOWN, DOWN, DOWN, DOWN, None, "succeeded"]
    assert states_seen(["running"] + [None] * 7, history) == ["running"] * 7 + ["succeeded"]


@pytest.mark.parametrize(
    ("changes", "state"), [({}, "succeeded"), ({"exit_code": 7}, "failed"), ({"stopped": True}, "failed")]
)
def test_exit_record_counts_only_once_the_scheduler_has_forgotten_the_job(tmp_path, changes, state):
    write_record(tmp_path, **changes)
    assert states_seen(["running", None, None, None], directory=tmp_path) == ["running"] * 3 + [state]


def test_success_waits_for_a_late_exit_record(tmp_path, caplog):
    async def main():
        watching = asyncio.create_task(watch(site_with(["succeeded"]), handle(directory=tmp_path), Rules(), LOG))
        while "Waiting for the file system" not in caplog.text and not watching.done():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        assert not watching.done()
        write_record(tmp_path)
        return await watching

    caplog.set_level(logging.INFO, LOG.name)
    assert asyncio.run(main()).verdict == "success"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [(None, "no exit record"), ({"exit_code": 3}, "has exit code 3"), ({"result_bytes": 9}, "where the job wrote 9")],
)
def test_success_that_the_files_do_not_bear_out_is_a_failure(tmp_path, changes, reason):
    if changes:
        write_record(tmp_path, **changes)
    outcome = asyncio.run(watch(site_with(["succeeded"], file_wait=0.1), handle(directory=tmp_path), Rules(), LOG))
    assert (outcome.verdict, outcome.status.cause) == ("retry", Cause.UNKNOWN)
    assert reason in outcome.message


def test_cancel_that_meets_an_outage_is_tried_again_with_the_next_query(monkeypatch):
    site, calls = site_with(["queued"]), []

    async def cancel(handles, reason):
        calls.append(reason)
        if len(calls) == 1:
            raise DOWN
        site.scheduler._queue = itertools.repeat("cancelled")
        return [ActionResult("1", True)]

    site.scheduler.cancel = cancel
    for module in (policy, follow):
        monkeypatch.setattr(module, "CANCEL_AGAIN_SECONDS", 10**6)
    outcome = asyncio.run(asyncio.wait_for(watch(site, handle(), Rules.parse(queue_timeout=0.01), LOG), 60))
    assert (outcome.status.cause, len(calls)) == (Cause.QUEUE_TIMEOUT, 2)


def test_exit_record_needs_a_version_that_we_can_read():
    unversioned = {name: value for name, value in RECORD.items() if name != "version"}
    parsed = [ExitRecord.parse(json.dumps(each).encode()) for each in (RECORD, unversioned, [])]
    assert [each and each.node for each in parsed] == ["c1", None, None]
    with pytest.raises(InvalidInput, match="exit record of format version 2"):
        ExitRecord.parse(json.dumps(RECORD | {"version": 2}).encode())


def watch_together(site, jobs):
    async def main():
        return await asyncio.gather(*(watch(site, handle(job), Rules(), LOG) for job in jobs), return_exceptions=True)

    return asyncio.run(main())


def test_refused_handle_does_not_spoil_the_others():
    first, bad, last = watch_together(site_with(["running", "running", "succeeded"]), ["1", "bad", "2"])
    assert (first.verdict, str(bad), last.verdict) == ("success", "no such cluster", "success")


def test_all_waiters_share_each_query_and_queries_keep_the_poll_interval():
    site = site_with(["queued", "running", "queued", "running", "succeeded"])
    began = time.monotonic()
    outcomes = watch_together(site, map(str, range(100)))
    assert {outcome.verdict.value for outcome in outcomes} == {"success"}
    assert site.scheduler.queries == [100] * 5
    assert time.monotonic() - began >= 4 * site.settings.poll_interval  # a floor, which no slow machine can break


@pytest.mark.parametrize("error", [DOWN, KeyError("a fault in a parser")])
def test_outage_is_said_once_and_ends_no_job(caplog, error):
    caplog.set_level(logging.INFO, LOG.name)
    [outcome] = watch_together(site_with(["running", *[error] * 4, "succeeded"]), ["1"])
    assert outcome.verdict == "success"
    assert (caplog.text.count("does not answer"), caplog.text.count("answers again")) == (1, 1)


def test_outage_that_passes_from_ssh_to_the_scheduler_names_both(caplog):
    caplog.set_level(logging.INFO, LOG.name)
    steps = ["running", Unreachable("channel closed"), Unreachable("no login"), DOWN, DOWN, "succeeded"]
    watch_together(site_with(steps), ["1"])
    told = [line.rpartition(". ")[2] for line in caplog.messages if "does not answer" in line]
    assert told == ["channel closed", "connection refused"]
