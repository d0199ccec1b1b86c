"""Jobs that lose a node, are preempted, or run out of time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_provider_batch import JobFailed
from tests.cluster.slurm.driver import Driver
from tests.testbed.backend import on
from tests.testbed.in_worker import Run
from tests.testbed.waiting import wait_for

BURN = "/usr/bin/python3 -c 'import time\nwhile time.process_time() < 1: pass'"
UNTIL_REQUEUED = f'{BURN}; echo $SLURMD_NODENAME; [ -n "$SLURM_RESTART_COUNT" ] || {{ sleep 600 & wait; }}'


@pytest.fixture(scope="module")
def overdue(site):
    """Slurm's shortest limit is a minute, which passes while other tests run. The last one looks."""
    slurm = Driver(site)
    handle = slurm.start("trap 'exit 0' TERM; sleep 600 & wait", walltime="1m")
    yield handle
    slurm.cancel([handle], "")
    slurm.disconnect()


@pytest.fixture
def readers(connect, site):
    """The clients that this site has, for tests in which all look at the same jobs."""
    return [connect(), *([connect(client="rest", rest_url=site.rest_url, token=site.jwt)] if site.has_rest else [])]


def views(readers, handle):
    """What accounting and the queue say of an ended job, to each client."""
    return [status for reader in readers for status in (*reader.recorded(handle), *reader.ended(handle))]


def nodes_so_far(handle):
    output = Path(handle.directory, "stdout")
    return output.read_text().split() if output.exists() else []


def test_job_whose_node_falls_silent_starts_again_on_another(readers, site):
    slurm = readers[0]
    with site.slurm_conf(SlurmdTimeout=20):  # with less, healthy nodes are taken for dead too
        handle = slurm.start(UNTIL_REQUEUED, partition="gpu")
        [first] = wait_for(lambda: nodes_so_far(handle))
        with site.dead_node(first, tell=False):
            site.skip_requeue_delay(handle.job_id)
            slurm.ended(handle)
    _, second = nodes_so_far(handle)
    assert second != first
    for status in views(readers, handle):
        assert (status.state, status.starts, status.usage.node) == ("succeeded", 2, second)
        assert status.usage.wall_time.total_seconds() > 10


@pytest.mark.usefixtures("overdue")
def test_preempted_job_is_requeued_or_fails_as_its_partition_says(readers, site):
    slurm = readers[0]
    obliging, warning = f"trap 'echo warned; exit 0' USR1; {UNTIL_REQUEUED}", {"signal": "B:USR1@10"}
    # 22.05 calls a job completed that exits during its grace. 24.11 requeues one that does not a second time.
    is_old = site.slurm_release <= (22, 5)
    requeued = slurm.start(obliging, partition="requeue", options={} if is_old else warning)
    cancelled = [
        slurm.start(UNTIL_REQUEUED, partition="cancel"),
        slurm.start(UNTIL_REQUEUED, partition="requeue", options={"no-requeue": True}),
        slurm.start(obliging, partition="cancel", options=warning),
    ]
    wait_for(lambda: all(map(nodes_so_far, (requeued, *cancelled))))
    site.preempt(*(handle.job_id for handle in (requeued, *cancelled)))

    def is_waiting():
        statuses = [status for reader in readers for status in reader.statuses(requeued)]
        assert not any(status.state.is_final for status in statuses)
        return all((status.state, status.starts) == ("queued", 1) for status in statuses)

    wait_for(is_waiting, 120)
    site.skip_requeue_delay(requeued.job_id)

    for handle in cancelled[: 2 if is_old else 3]:
        assert {(each.state, each.cause, each.starts) for each in views(readers, handle)} == {
            ("failed", "preempted", 1)
        }
    assert nodes_so_far(cancelled[-1])[-1] == "warned"
    slurm.ended(requeued)
    for status in views(readers, requeued):
        assert (status.state, status.starts, status.usage.node) == ("succeeded", 2, nodes_so_far(requeued)[-1])
        assert status.usage.cpu_time.total_seconds() > 1.9
        assert status.usage.wall_time.total_seconds() >= 2


def lose_last_node_and_retry(backend, **arguments):
    """The node that died, the first try's error, and the second try. The node is back by then."""
    started = backend.directory / "started"
    command = f"""
        [ -e {started} ] && exit
        srun printenv SLURMD_NODENAME | sort > nodes; mv nodes {started}; srun sleep 600
    """
    run = Run(backend.conn_id, retries=1)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(run.job, "job", command, partition="gpu", options={"no-requeue": True}, **arguments)
        wait_for(lambda: started.exists() or (first.done() and first.result()))
        with backend.site.dead_node(lost := started.read_text().split()[-1]), pytest.raises(JobFailed) as failure:
            first.result(120)
    return lost, str(failure.value), run.rows["job"].run()


@on("slurm", "slurm-rest")
def test_retry_avoids_the_node_that_died(backend):
    lost, error, retry = lose_last_node_and_retry(backend, gpus="a100:1")
    assert f"failed with its node on {lost} " in error
    job = retry.xcoms["job"]
    assert f"--exclude={lost}\n" in Path(job["directory"], ".batch/submitted").read_text()
    assert {lost, job["usage"]["node"]} == {"n1", "n2"}


@on("slurm")
def test_retry_of_a_job_on_several_nodes_avoids_only_the_one_that_died(backend):
    lost, error, retry = lose_last_node_and_retry(backend, nodes=2)
    if backend.site.slurm_release < (23, 2):  # it does not say which one, and two of three cannot be spared
        assert "failed before, but is not excluded" in retry.log.text
    else:
        assert f"failed with its node on {lost} " in error
        assert retry.xcoms["job"]["requested"]["exclude_sites"] == [lost]


def test_job_that_reaches_its_time_limit_fails_although_it_exits_well(readers, overdue):
    wait_for(lambda: readers[0].statuses(overdue)[0].state.is_final, 150, interval=1)
    for status in views(readers, overdue):
        assert (status.state, status.cause, status.exit_code) == ("failed", "walltime", None)
        assert status.usage.wall_time >= status.requested.walltime
