"""The sensor on other people's jobs, in each of its ways of waiting."""

import pytest

from tests.testbed.backend import Gate
from tests.testbed.scenario import Scenario

MODES = {
    "deferred": {},
    "in_worker": {"deferrable": False},
    "reschedule": {"mode": "reschedule", "poke_interval": 8},
}
WAITING = {"deferred": "deferred", "in_worker": "running", "reschedule": "up_for_reschedule"}


def sbatch(site, command):
    return site.user("sbatch", "--parsable", "--output=/dev/null", f"--wrap={command}").stdout.strip()


def condor_submit(site, *lines):
    description = "\n".join(["transfer_executable = false", *lines, "queue"])
    return site.user("condor_submit", "-terse", input=description, cwd=site.directory()).stdout.split()[0]


@pytest.fixture(scope="module")
def sensors(airflow, site):
    with Scenario(airflow, site, "sensors") as scenario:
        gate = Gate(scenario.directory / "gate")
        good, bad = sbatch(site, gate.command), sbatch(site, "exit 3")
        held = scenario.held = condor_submit(site, "executable = /bin/true", "hold = true")

        def add(name, route, job_ids, **arguments):
            return scenario.add(name, route, operator="BatchJobSensor", job_ids=job_ids, **arguments)

        for mode, arguments in MODES.items():
            add(f"succeeds_{mode}", "slurm_ssh", [good], **arguments)
            add(f"fails_{mode}", "slurm_here", [good, bad], **arguments)
            add(f"times_out_{mode}", "htcondor_ssh", [held], timeout=3, retries=1, **arguments)
        add("soft_failure", "slurm_here", [bad], soft_fail=True)
        add("soft_timeout", "htcondor_here", [held], soft_fail=True, timeout=3)
        add("unknown", "htcondor_here", ["987654.0"], deferrable=False)
        marked = add("marked", "htcondor_here", [held])
        scenario.start()
        for mode, state in WAITING.items():
            scenario[f"succeeds_{mode}"].wait(state)
        gate.open()
        marked.wait_logged(" is held")
        marked.mark("failed")
        scenario.good = good
        yield scenario
        site.user("condor_rm", held, check=False)


@pytest.mark.parametrize("mode", MODES)
def test_sensor_succeeds_when_the_job_has(sensors, mode):
    sensor = sensors[f"succeeds_{mode}"]
    assert sensor.wait() == ("success", 1), sensor.log()
    assert [(job["job_id"], job["state"]) for job in sensor.xcom()] == [(sensors.good, "succeeded")]


@pytest.mark.parametrize("mode", MODES)
def test_sensor_fails_when_one_job_of_several_has(sensors, mode):
    sensor = sensors[f"fails_{mode}"]
    assert sensor.wait() == ("failed", 1)
    assert sensor.xcom("job")["exit_code"] == 3


@pytest.mark.parametrize("mode", MODES)
def test_timeout_fails_the_sensor_without_a_retry(sensors, mode):
    sensor = sensors[f"times_out_{mode}"]
    assert sensor.wait() == ("failed", 1)
    assert "AirflowSensorTimeout" in sensor.log()


@pytest.mark.parametrize("name", ["soft_failure", "soft_timeout"])
def test_soft_fail_skips(sensors, name):
    assert sensors[name].wait() == ("skipped", 1)


def test_unknown_job_is_not_a_success(sensors):
    assert sensors["unknown"].wait() == ("failed", 1)
    assert "JobLost" in sensors["unknown"].log()


def test_no_sensor_cancels_or_releases_a_job(sensors, site):
    sensors["marked"].wait_logged("trigger completed")
    sensors.run.wait()
    assert site.user("condor_q", sensors.held, "-af", "JobStatus").stdout.split() == ["5"]
