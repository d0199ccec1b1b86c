"""Slurm's commands are not found for a while, as when their file system is remounted."""

import pytest

from tests.testbed.scenario import Scenario

# Each failure adds a line to the file, which the test makes and removes.
MISSING = '[ ! -e {0} ] || {{ echo >> {0}; echo "$0: command not found" >&2; exit 127; }}; real "$@"'
# Slurm forgets a job only minutes after its end.
FORGETFUL = 'real "$@" --states=PENDING,RUNNING,COMPLETING'
TOO_MANY_MISSES = 4


@pytest.fixture(scope="module")
def tasks(airflow, site):
    with Scenario(airflow, site, "missing") as scenario:
        gone = {tool: scenario.directory / f"{tool}.gone" for tool in ("squeue", "sacct")}
        conn_id = scenario.connect("slurm_ssh", tools={"squeue": MISSING.format(gone["squeue"])})
        scenario.add("squeue", "slurm_ssh", conn_id=conn_id)
        # These jobs are not ours and leave no exit record, so only accounting can tell how they ended.
        conn_id = scenario.connect("slurm_here", tools={"squeue": FORGETFUL, "sacct": MISSING.format(gone["sacct"])})
        for name in ("earlier", "sacct"):
            command = scenario.watch(name, "slurm_here").gate.command
            job_id = site.user("sbatch", "--parsable", "--output=/dev/null", f"--wrap={command}").stdout.strip()
            scenario.add(name, "slurm_here", conn_id=conn_id, operator="BatchJobSensor", job_ids=[job_id])
        scenario.start()
        for task in scenario:
            task.wait("deferred")
            task.wait_logged(" is running")

        gone["squeue"].touch()
        scenario["earlier"].gate.open()
        assert scenario["earlier"].wait() == ("success", 1)
        gone["sacct"].touch()
        scenario["sacct"].gate.open()
        for name, file in gone.items():

            def has_missed(name=name, file=file):
                return file.stat().st_size >= TOO_MANY_MISSES or scenario.run.states()[name, -1][0] != "deferred"

            scenario[name].wait_until(has_missed, f"{name} to be missed")
            file.unlink()
        scenario.open_gates()
        yield scenario


def test_job_is_waited_for_while_squeue_is_missing(tasks):
    tasks["squeue"].assert_ends("success", tries=1, starts=1)
    assert "The site does not answer" in tasks["squeue"].log()


def test_job_is_not_lost_while_sacct_is_missing(tasks):
    tasks["sacct"].assert_ends("success", tries=1, starts=1)
