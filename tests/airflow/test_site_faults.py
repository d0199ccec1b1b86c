"""Daemons that are down or frozen, and a node that fails."""

import pytest

from tests.testbed.scenario import Scenario

NO_ANSWER = "The site does not answer"
# By the daemon whose outage each job ends in.
ROUTES = {"slurmctld": "slurm_ssh", "schedd": "htcondor_here", "sshd": "htcondor_ssh", "slurmdbd": "slurm_here"}


@pytest.fixture(scope="module")
def outages(airflow, site):
    with Scenario(airflow, site, "outages") as scenario:
        for daemon, route in ROUTES.items():
            scenario.add(daemon, route, then='echo 7 > "$BATCH_RESULT"')
        marked = scenario.add("marked", "slurm_ssh")
        scenario.start()
        for task in scenario:
            task.wait_watched()

        with site.stopped("sshd"), site.stopped("slurmdbd"):
            marked.mark("failed")
            scenario["sshd"].gate.open()
            scenario["slurmdbd"].gate.open()
            marked.wait_logged("Cancelling")
            scenario["sshd"].wait_logged(NO_ANSWER)
            scenario["slurmdbd"].wait()
        scenario["sshd"].wait_logged("Usage of job")
        marked.wait_gone()

        with site.stopped("slurmctld"), site.stopped("schedd"):
            for daemon in ("slurmctld", "schedd"):
                scenario[daemon].gate.open()
            scenario["schedd"].wait_logged(NO_ANSWER)
            scenario["slurmctld"].wait_logged("got no answer from Slurm")
        yield scenario


@pytest.mark.parametrize("daemon", ROUTES)
def test_job_that_ends_during_an_outage_succeeds_and_ran_once(outages, daemon):
    outages[daemon].assert_ends("success", tries=1, starts=1)
    assert outages[daemon].xcom() == 7


@pytest.mark.parametrize("daemon", ["sshd", "schedd"])
def test_outage_is_told_once(outages, daemon):
    outages[daemon].wait()
    assert outages[daemon].log().count(NO_ANSWER) == 1, outages[daemon].log()


def test_job_of_a_task_marked_during_an_outage_is_cancelled_afterwards(outages):
    outages["marked"].assert_ends("failed")


@pytest.fixture(scope="module")
def hard_start(airflow, site):
    """The controller is frozen during the submits; when the jobs run at last, their node fails."""
    with Scenario(airflow, site, "hard_start") as scenario:
        conn_id = scenario.connect("slurm_ssh", submit_retry_intervals=[2] * 10)
        frozen = scenario.add("frozen", "slurm_ssh", conn_id=conn_id)
        node = scenario.add("node", "slurm_ssh", conn_id=conn_id, options={"no-requeue": True}, retries=1)
        frozen.gate.open()
        scenario.install()
        with site.frozen("slurmctld"):
            scenario.trigger()
            frozen.wait_logged("Submit attempt 1 failed")
        frozen.wait_logged("Usage of job")
        node.wait_watched()
        site.root("scontrol", "update", "NodeName=localhost", "State=DOWN", "Reason=test")
        site.root("scontrol", "update", "NodeName=localhost", "State=RESUME")
        node.wait_until(lambda: node.gate.starts == 2, "a second start")
        node.gate.open()
        yield scenario


def test_job_runs_once_when_the_controller_is_frozen_during_its_submit(hard_start):
    hard_start["frozen"].assert_ends("success", tries=1, starts=1)


def test_job_whose_only_node_failed_can_run_there_again(hard_start):
    task = hard_start["node"]
    task.assert_ends("success", tries=2, starts=2)
    assert "failed with its node on localhost" in task.log(1)
    assert "localhost failed before, but is not excluded" in task.log(2)
