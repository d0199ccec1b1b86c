"""100 mapped jobs over a stingy SSH server, which all end in the same moment while the status command is slow."""

import fcntl
import re
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.testbed.scenario import Scenario
from tests.testbed.waiting import wait_for

pytestmark = pytest.mark.timeout(1200)

JOBS = 100
POLL_INTERVAL = 2
SLOW_SECONDS = 8
# Room for all at once. Sampling the usage of so many would keep the processors busy.
ROOMY = {"NodeName": "localhost NodeAddr=127.0.0.1 CPUs=128 RealMemory=64000", "JobAcctGatherFrequency": "task=60"}


@pytest.fixture(scope="module")
def seen(airflow, site):
    with (
        site.slurm_conf(**ROOMY),
        site.sshd_config(MaxSessions=2, MaxStartups=3),
        Scenario(airflow, site, "many") as scenario,
        (scenario.directory / "gate").open("w") as gate,
    ):
        starts, queries, slow = (scenario.directory / name for name in ("starts", "queries", "slow"))
        squeue = f'echo >> {queries}; rm {slow} 2>/dev/null && sleep {SLOW_SECONDS}; real "$@"'
        conn_id = scenario.connect("slurm_ssh", tools={"squeue": squeue}, poll_interval=POLL_INTERVAL)
        job = f'echo $1 >> {starts}; flock --shared {gate.name} true; echo $1 > "$BATCH_RESULT"'
        commands = [["bash", "-c", job, "job", str(number)] for number in range(JOBS)]
        scenario.add_line(f"BatchJobOperator.partial(task_id='job', conn_id={conn_id!r}).expand(command={commands!r})")
        fcntl.flock(gate, fcntl.LOCK_EX)
        logins = site.ssh_logins()
        scenario.start()
        run = scenario.run

        def all_wait():
            states = Counter(state for state, _ in run.states().values())
            assert not states["failed"], run.describe()
            return states["deferred"] == JOBS and len(starts.read_text().split()) == JOBS

        wait_for(all_wait, 600, "all jobs to run", interval=1, details=run.describe)
        queries.write_text("")
        began, logged = time.monotonic(), len(airflow.triggerer.log())
        slow.touch()
        fcntl.flock(gate, fcntl.LOCK_UN)
        triggers = "SELECT 1 FROM task_instance WHERE dag_id = %s AND state = 'deferred'"
        wait_for(lambda: not airflow.sql(triggers, run.dag_id), 300, "all triggers to fire", details=run.describe)
        query_count, seconds = len(queries.read_text()), time.monotonic() - began
        run.wait(timeout=600)
        return SimpleNamespace(
            run=run,
            starts=starts.read_text().split(),
            queries=query_count,
            seconds=seconds,
            was_slow=not slow.exists(),
            logins=site.ssh_logins() - logins,
            triggerer_log=airflow.triggerer.log()[logged:],
        )


def test_none_fails_and_each_ran_once(seen):
    assert Counter(seen.run.states().values()) == {("success", 1): JOBS}, seen.run.describe()
    assert sorted(map(int, seen.starts)) == list(range(JOBS))
    assert [seen.run.xcom("job", map_index=index) for index in (0, 57, 99)] == [0, 57, 99]


def test_one_query_per_interval_serves_all(seen):
    assert 1 <= seen.queries <= seen.seconds / POLL_INTERVAL + 2


def test_one_login_serves_all(seen):
    assert seen.logins == 1


def test_slow_status_command_does_not_block_the_triggerer(seen):
    # Airflow also reports the shorter stalls of a busy machine.
    stalls = [float(seconds) for seconds in re.findall(r"was blocked for ([\d.]+) seconds", seen.triggerer_log)]
    assert seen.was_slow
    assert max(stalls, default=0) < SLOW_SECONDS - 1
