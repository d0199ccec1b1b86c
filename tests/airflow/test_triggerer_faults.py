"""Triggerers stop, die and freeze; jobs live on, and what happened meanwhile is found out."""

import pytest

from tests.fake.usage import recorded
from tests.testbed.scenario import ROUTES, Scenario
from tests.testbed.site import NO_ACCOUNTING
from tests.testbed.waiting import wait_for

LEFT_ALONE = "so the job is left alone"
LONG_PAUSE = 86400


@pytest.fixture(scope="module")
def survivors(airflow, site):
    """The same jobs go through one fault after another."""
    with Scenario(airflow, site, "triggerers") as scenario:
        for route in ROUTES:
            scenario.add(route, route)
        scenario.start()
        scenario.jobs = {task.name: task.wait_watched() for task in scenario}
        yield scenario


def take_over(airflow, scenario):
    sightings = {task.name: task.log().count(" is running") for task in scenario}
    airflow.start_triggerer()
    for task in scenario:
        task.wait_logged(" is running", times=sightings[task.name] + 1)


def shorten_stored_pauses(airflow):
    """For the next triggerer only, so that a pause ends there while it goes on in the one before."""
    query = "UPDATE trigger SET kwargs = replace(kwargs, %s, '1') WHERE classpath ~ 'BatchPauseTrigger'"
    airflow.sql(query, str(LONG_PAUSE))


def assert_undisturbed(scenario):
    for task in scenario:
        assert (task.live_jobs(), task.gate.starts) == ([scenario.jobs[task.name]], 1), task.log()
        assert task.wait("deferred") == ("deferred", 1)


@pytest.mark.parametrize("fault", ["stop", "kill"])
def test_jobs_outlive_their_triggerer(airflow, survivors, fault):
    getattr(airflow.triggerer, fault)()
    take_over(airflow, survivors)
    assert_undisturbed(survivors)


def test_triggerer_that_wakes_after_a_hand_over_cancels_nothing(airflow, site, survivors):
    with Scenario(airflow, site, "paused") as scenario:
        # The frozen triggerer is left with a pause, whose task submits its job meanwhile.
        mended, stall = scenario.directory / "mended", scenario.directory / "stalled"
        sbatch = f'[ -e {mended} ] && real "$@" || {{ echo "Socket timed out on send/recv operation" >&2; exit 1; }}'
        conn_id = scenario.connect("slurm_here", tools={"sbatch": sbatch}, submit_retry_intervals=[LONG_PAUSE])
        paused = scenario.add("paused", "slurm_here", conn_id=conn_id, step="before_deferral", stall=str(stall))
        scenario.start()
        paused.wait_logged(" starting")

        frozen = airflow.triggerer
        frozen.freeze()
        mended.touch()
        shorten_stored_pauses(airflow)
        take_over(airflow, survivors)
        paused.wait_until(stall.exists, "its job to be released")
        frozen.thaw()
        for task in (*survivors, paused):
            task.wait_logged(LEFT_ALONE)
        assert_undisturbed(survivors)

        stall.unlink()
        survivors.open_gates()
        paused.gate.open()
        for task in (*survivors, paused):
            task.assert_ends("success", tries=1, starts=1)
    used = [row for kind in ("slurm", "htcondor") for row in recorded(survivors.directory / "work", kind)]
    assert {row["task_id"]: row["jobs"] for row in used} == dict.fromkeys(ROUTES, 1)


@pytest.fixture(scope="module")
def unwatched(airflow, site):
    """While no triggerer runs, a task is cleared, and jobs end and are forgotten by their schedulers."""
    with Scenario(airflow, site, "unwatched") as scenario:
        cleared = scenario.add("cleared", "htcondor_ssh")
        ending = [
            scenario.add("purged_slurm", "slurm_ssh", then='echo 7 > "$BATCH_RESULT"'),
            scenario.add("purged_htcondor", "htcondor_here", then='echo 7 > "$BATCH_RESULT"'),
            scenario.add("vanished", "slurm_here", then="kill -KILL $PPID"),
            scenario.add("reused", "slurm_here", then="exit 3"),
        ]
        scenario.start()
        scenario.jobs = {task.name: task.wait_watched() for task in scenario}
        airflow.triggerer.stop()
        cleared.clear()
        for task in ending:
            task.gate.open()
        for task in ending:
            task.wait_gone()

        reused = int(scenario.jobs["reused"])
        with site.slurm_conf(MinJobAge=2, FirstJobId=reused, MaxJobId=reused + 1, **NO_ACCOUNTING):
            wait_for(lambda: not site.user("squeue", "-h", "--states=all").stdout, 120, "Slurm to purge", interval=1)
            stranger = site.user("sbatch", "--parsable", "--output=/dev/null", "--wrap=sleep 600").stdout.strip()
            assert stranger == str(reused)
            cleared.wait_resubmitted()
            scenario.jobs_after_clear = cleared.live_jobs()
            for history in site.path("/var/spool/condor").glob("history*"):
                history.write_text("")
            airflow.start_triggerer()
            cleared.gate.open()
            for task in ending:
                task.wait()
            scenario.is_stranger_alive = stranger in site.live_jobs("slurm")
            site.user("scancel", stranger)
        yield scenario


def test_clear_without_a_triggerer_replaces_the_job(unwatched):
    [new_job] = unwatched.jobs_after_clear
    assert new_job != unwatched.jobs["cleared"]
    unwatched["cleared"].assert_ends("success", tries=2, starts=2)


@pytest.mark.parametrize("name", ["purged_slurm", "purged_htcondor"])
def test_purged_job_succeeds_by_its_exit_record(unwatched, name):
    task = unwatched[name]
    task.assert_ends("success")
    assert task.xcom() == 7
    assert "by its own exit record" in task.xcom("job")["reason"]


def test_purged_job_without_an_exit_record_is_lost_and_not_green(unwatched):
    unwatched["vanished"].assert_ends("failed")
    assert unwatched["vanished"].xcom("job")["state"] == "lost"


def test_job_that_got_our_id_is_neither_waited_for_nor_cancelled(unwatched):
    unwatched["reused"].assert_ends("failed")
    assert unwatched["reused"].xcom("job")["exit_code"] == 3
    assert unwatched.is_stranger_alive
