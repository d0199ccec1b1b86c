from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Cause, Hold, State
from airflow_provider_batch._schedulers.htcondor import ads, constraints, requests
from tests.cluster.htcondor.pool import NEVER_MATCHES
from tests.testbed.waiting import wait_for


def with_unknown(handle):
    return handle.only(["999999.0", *handle.members])


def oks(results):
    return [result.ok for result in results]


def test_each_job_gets_its_own_result_and_a_bad_id_spoils_nothing(pool):
    handle = pool.start("true", size=2, options=NEVER_MATCHES)
    assert oks(pool.release([with_unknown(handle)])) == [False, True, True]
    assert oks(pool.hold([handle.only(handle.members[:1])], 'a "good"\nreason')) == [True]
    assert oks(pool.hold([with_unknown(handle)], "again")) == [False, True, True]
    first, second = pool.statuses(handle)
    assert (first.hold, second.hold) == (Hold.PERSON, Hold.PERSON)
    assert first.reason.startswith("a 'good' reason")

    change = Resources(memory=300, disk=5, cpus=2, walltime=timedelta(hours=1), priority=4, exclude_sites=("a", "b"))
    assert oks(pool.edit([with_unknown(handle)], change)) == [False, True, True]
    assert [status.requested for status in pool.statuses(handle)] == [change] * 2

    assert oks(pool.cancel([with_unknown(handle)], "enough")) == [True, True, True]
    statuses = pool.wait(handle)
    assert [(each.state, each.cause, each.reason[:6]) for each in statuses] == [
        (State.CANCELLED, Cause.REMOVED, "enough")
    ] * 2
    assert oks(pool.cancel([handle], "again")) == [True, True]
    assert oks(pool.hold([handle], "too late")) == [False, False]


def test_job_with_our_id_and_another_key_is_left_out(pool):
    handle = pool.submit("true")
    stranger, bare = replace(handle, key=handle.key[:-1] + "x"), pool.scheduler.handle_for(handle.job_id)
    assert [list(each) for each in pool.query([stranger, bare, handle]).statuses] == [[], *[[*handle.members]] * 2]


def test_sites_decide_where_a_job_runs_and_can_be_edited(pool, monkeypatch):
    monkeypatch.setattr(type(pool.scheduler.client), "has_machine", lambda *_: ready(True))
    elsewhere, excluded = pool.start("true", sites="elsewhere"), pool.start("true", exclude_sites="x,LOCALHOST")
    avoiding = pool.start("true", avoid_nodes=("localhost",))
    monkeypatch.setattr(requests, "AVOID_SECONDS", 0)
    lapsed = pool.start("true", avoid_nodes=("localhost",))
    monkeypatch.undo()
    only_machine = pool.start("true", avoid_nodes=("localhost",))

    assert [pool.wait(handle)[0].state for handle in (lapsed, only_machine)] == [State.SUCCEEDED] * 2
    assert [pool.status(handle).state for handle in (elsewhere, excluded, avoiding)] == [State.QUEUED] * 3
    pool.edit([elsewhere, excluded], Resources(sites=("x", "localhost"), exclude_sites=()))
    pool.start("true")  # a new job makes the schedd ask for machines at once
    assert [pool.wait(handle)[0].state for handle in (elsewhere, excluded)] == [State.SUCCEEDED] * 2


async def ready(value):
    return value


def test_output_of_an_evicted_job_is_kept(site, cli):
    handle = cli.start("echo start; sleep 600")
    output = Path(handle.directory, "stdout")
    wait_for(lambda: output.exists() and output.read_text())
    site.user("condor_vacate_job", "-fast", handle.job_id)
    wait_for(lambda: cli.status(handle).starts == 2 or not site.user("condor_reschedule"))
    wait_for(lambda: output.read_text() == "start\nstart\n", details=output.read_text)


FACTORY_FILE = "executable = /bin/true\ntransfer_executable = false\nmax_materialize = 2\nqueue 5"


@pytest.mark.parametrize("job", [{"command": "true", "size": 5, "max_running": 2}, {"source": FACTORY_FILE}])
def test_nothing_of_a_factory_runs_before_its_release(site, pool, job):
    handle = pool.submit(**job)
    wait_for(lambda: [each.hold for each in pool.statuses(handle)] == [Hold.SUBMITTED] * 2 + [None] * 3)
    assert [found.members for found in pool.find(handle.key)] == [handle.members]
    site.user("condor_rm", handle.members[0])  # which makes room for a job that was never held
    wait_for(lambda: pool.statuses(handle)[2].hold is Hold.SUBMITTED)
    pool.wait(pool.start("true"))
    assert [status.starts for status in pool.statuses(handle)] == [0] * 5

    def released_to_the_end():
        statuses = pool.statuses(handle)
        pool.release([handle.only(status.job_id for status in statuses if status.hold)])
        return [status.state for status in statuses] == [State.CANCELLED] + [State.SUCCEEDED] * 4

    wait_for(released_to_the_end)


def test_cancel_stops_a_factory_and_its_unmade_jobs_count_as_cancelled(pool):
    handle = pool.start("true", size=50, max_running=2, options=NEVER_MATCHES)
    assert [status.state for status in pool.statuses(handle)] == [State.QUEUED] * 50
    assert pool.history([handle]) == [{}]
    assert oks(pool.cancel([handle.only(handle.members[-1:])], "not yet made")) == [False]
    assert oks(pool.cancel([handle], "enough")) == [True] * 50
    assert {(status.state, status.reason[:6]) for status in pool.wait(handle)} == {(State.CANCELLED, "enough")}
    assert pool.find(handle.key) == []


def test_one_query_answers_for_more_clusters_than_a_chain_of_ids_could(pool):
    handle = pool.submit("true")
    others = [pool.scheduler.handle_for(f"{cluster}.0") for cluster in range(500_000, 512_000, 2)]
    asked = [*others, pool.scheduler.handle_for(handle.members[0])]
    assert [job for statuses in pool.query(asked).statuses for job in statuses] == [*handle.members]
    assert not any(pool.history(asked))


def test_longest_list_of_our_clusters_is_accepted(pool):
    handle = pool.submit("true")
    clusters = range(100_000_000, 100_000_000 + constraints._MOST_LISTED - 1)
    asked = [*(handle.only([f"{cluster}.0"]) for cluster in clusters), handle]
    assert [job for statuses in pool.query(asked).statuses for job in statuses] == [*handle.members]
    assert not any(pool.history(asked))


def test_schedd_sends_only_the_clusters_that_were_asked_for(pool):
    first, _, last = (pool.submit("true") for _ in range(3))
    # With each count, ours stand at another place of the search: at the end of one list, or the start of the next.
    for absent in (0, 125, 126, 127, 128):
        below = [first.only([f"{-number}.0"]) for number in range(1, absent + 1)]
        above = [first.only([f"{500_000 + number}.0"]) for number in range(126)]
        constraint = constraints.for_handles([*below, first, last, *above])
        answer = pool.run(pool.scheduler.client.query(None, constraint, ads.IDENTITY, factories=False))
        assert set(map(ads.job_id, answer.ads)) == {*first.members, *last.members}
