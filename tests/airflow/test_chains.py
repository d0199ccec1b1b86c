"""A kill, a clear and a restart between two links of a chain, in a real Airflow."""

import pytest

from tests.testbed.scenario import Scenario

# The first link notes its start and saves. The second counts its start at the gate.
FIRST_LINK = (
    '[ -e "$BATCH_CHECKPOINT_DIR/saved" ] || {{ echo >> {links}; touch "$BATCH_CHECKPOINT_DIR/saved"; exit 85; }}'
)
KILLS = {"after_outcome": "slurm_ssh", "between_links": "htcondor_here"}


@pytest.fixture(scope="module")
def scenario(airflow, site):
    with Scenario(airflow, site, "chains") as scenario:

        def add(name, route, **arguments):
            first = FIRST_LINK.format(links=scenario.directory / f"{name}.links")
            command = f"{first}; {scenario.watch(name, route).gate.command}"
            return scenario.add(name, route, command=command, checkpoint=True, **arguments)

        for step, route in KILLS.items():
            add(step, route, step=step, retries=1, retry_delay=1).gate.open()
        add("cleared", "slurm_here", step="between_links", stall=str(scenario.directory / "stall")).gate.open()
        add("marked", "htcondor_ssh")
        scenario.start()
        yield scenario


def first_links(task):
    return len((task.scenario.directory / f"{task.name}.links").read_text())


def test_clear_between_two_links_goes_on_from_the_checkpoint(scenario):
    task, stall = scenario["cleared"], scenario.directory / "stall"
    task.wait_until(stall.exists, "the end of its first link")
    task.clear()
    stall.unlink()
    task.assert_ends("success", tries=2)
    assert first_links(task) == 1


def test_mark_cancels_the_second_link_and_none_follows(scenario):
    task = scenario["marked"]
    task.gate.wait_started()
    [job_id] = task.live_jobs()
    task.wait_logged(f"{job_id} is running")
    task.mark("failed")
    task.assert_ends("failed")


@pytest.mark.parametrize("step", KILLS)
def test_kill_between_two_links_starts_each_once(scenario, step):
    scenario[step].assert_ends("success", tries=2)
    assert first_links(scenario[step]) == 1
