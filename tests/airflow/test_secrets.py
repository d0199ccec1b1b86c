"""A connection's password, private key and token, and a secret that a job is given, are used and turn up nowhere."""

import secrets
import shutil

import pytest

from tests.testbed import machine
from tests.testbed.scenario import PATIENCE, ROUTES, Scenario

PASSWORD = secrets.token_hex(12)
TOOLS = ("sbatch", "squeue", "scontrol", "condor_submit", "condor_q", "condor_release")
# Each place, and something that is there if the test has really looked into it.
PLACES = {
    "argv in the worker": "ControlPersist",
    "argv on the site": "condor_submit",
    "task logs": "Submitted",
    "triggerer log": "riggerer",
    "database": "batch_owner",
    "trigger arguments": "handles",
    "job attributes": "AirflowBatchKey",
    "job directories": "BATCH_RESULT=",
}


def contents(directory):
    return "\n".join(file.read_text(errors="replace") for file in directory.rglob("*") if file.is_file())


@pytest.fixture(scope="module")
def private_key(site, tmp_path_factory):
    """The site's key, locked so that no login succeeds without the password."""
    key = shutil.copy(site.ssh.key, tmp_path_factory.mktemp("key") / "locked")
    machine.run("ssh-keygen", "-p", "-P", "", "-N", PASSWORD, "-f", key)
    return key.read_text()


@pytest.fixture(scope="module")
def places(airflow, site, private_key):
    with Scenario(airflow, site, "secrets") as scenario:
        worker_argv, site_argv = scenario.directory / "worker.argv", scenario.directory / "site.argv"
        record = f"print(details[1], file=open({str(worker_argv)!r}, 'a'))"
        scenario.add_line(
            f"import sys; sys.addaudithook(lambda name, details: name == 'subprocess.Popen' and {record})"
        )
        for route in ROUTES:
            extra = {"token": site.jwt if "slurm" in route else site.token}
            if "ssh" in route:
                tools = dict.fromkeys(TOOLS, f'ps -ww -eo args >> {site_argv}; real "$@"')
                extra |= {
                    "private_key": private_key,
                    "key_file": None,
                    "fields": {"password": PASSWORD},
                    "tools": tools,
                }
            scenario.add(route, route, conn_id=scenario.connect(route, **extra), then="env")
        scenario.start()
        for task in scenario:
            task.wait_watched()
        found = {
            "trigger arguments": str(airflow.sql("SELECT kwargs FROM trigger")),
            "job attributes": site.user("scontrol", "show", "job").stdout + site.user("condor_q", "-long").stdout,
        }
        scenario.open_gates()
        for task in scenario:
            task.assert_ends("success")
        return found | {
            "argv in the worker": worker_argv.read_text(),
            "argv on the site": site_argv.read_text(),
            "task logs": contents(airflow.home / f"logs/dag_id={scenario.dag_id}"),
            "triggerer log": airflow.triggerer.log(),
            "database": airflow.database.dump(),  # XComs, the state store, rendered fields; connections are encrypted
            "job directories": contents(scenario.directory / "work"),
        }


@pytest.mark.parametrize("place", PLACES)
def test_no_secret_is_in(places, site, private_key, place):
    telling_parts = {
        "password": PASSWORD,
        "private key": private_key.splitlines()[-3],
        "Slurm token": site.jwt.split(".")[-1],
        "HTCondor token": site.token.split(".")[-1],
    }
    assert PLACES[place] in places[place]
    assert [name for name, part in telling_parts.items() if part in places[place]] == []


@pytest.fixture(scope="module")
def given(airflow, site):
    """Each job prints the secret to both streams, and fails. Its first line is too long for a label."""
    secret = f"{secrets.token_hex(40)}\nit's {secrets.token_hex(8)}"
    airflow.sql("DELETE FROM variable WHERE key = 'given_token'")
    airflow.api("POST", "/variables", json={"key": "given_token", "value": secret})
    printing = 'echo "out $1"; echo "err $1" >&2; exit 3'
    command = ["bash", "-c", printing, "-", "{{ var.value.given_token }}"]
    with Scenario(airflow, site, "given_secret") as scenario:
        conn_id = scenario.connect("slurm_here")
        for name in ("deferred", "in_worker"):
            scenario.add(name, "slurm_here", conn_id=conn_id, command=command, deferrable=name == "deferred")
        scenario.add("not_json", "slurm_here", conn_id=conn_id, env={"S": command[-1]}, then='echo "$S" >$BATCH_RESULT')
        scenario.open_gates()
        scenario.add("forgetful", "slurm_here", conn_id=conn_id, command=command, operator="ForgetfulOperator")
        root = 'S="{{ var.value.given_token }}"; set -- "$S"; ' + printing
        scenario.add_line(f"JobTree('tree', conn_id={conn_id!r}, command={root!r}, waves=1)")
        scenario.start()
        scenario.run.wait(PATIENCE)
        yield scenario, [line[-16:] for line in secret.splitlines()] + [secret[:16]]


@pytest.mark.parametrize(
    ("task", "map_index"), [("deferred", -1), ("in_worker", -1), ("forgetful", -1), ("tree.wave_1", 0)]
)
def test_secret_that_a_job_prints_is_masked_in_its_log(given, task, map_index):
    log = given[0].run.log(task, map_index=map_index)
    assert "[stdout] out ***\n[stdout] ***" in log
    assert "[stderr] err ***" in log


def test_secret_that_a_job_is_given_is_in_no_log_and_not_in_the_database(airflow, given):
    scenario, parts = given
    logs, database = contents(airflow.home / f"logs/dag_id={scenario.dag_id}"), airflow.database.dump()
    assert scenario.run.xcom("tree.plan_1")[0]["label"].startswith('#0 S="*** ***";')
    assert "is not JSON" in scenario["not_json"].xcom("job")["reason"]
    assert scenario["forgetful"].log().count("DEFERRED") == 2
    assert "err ***" in scenario.run.xcom("tree.wave_1", "job", map_index=0)["reason"]
    assert [line[:300] for line in f"{logs}\n{database}".splitlines() if any(part in line for part in parts)] == []
