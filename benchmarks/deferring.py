"""Tasks on the real triggerer that never pass through a worker, whose cost would drown the triggerer's."""

import itertools
import json
import re
from contextlib import contextmanager
from datetime import datetime

from benchmarks.bench import run_program
from tests.testbed.waiting import wait_for

_PROBE_INDEX = 1000
_DEFER = """
    WITH added AS (INSERT INTO trigger (classpath, kwargs, created_date) VALUES (%s, %s, now()) RETURNING id)
    UPDATE task_instance SET state = 'deferred', try_number = 1, start_date = now(), trigger_id = (SELECT id FROM added)
    WHERE run_id = %s AND map_index = %s;
"""


@contextmanager
def parked_run(airflow, ticks):
    """A run of 1,000 tasks that the scheduler leaves alone, and a new triggerer with a probe that writes to `ticks`."""
    airflow.triggerer.stop()
    airflow.sql(
        "INSERT INTO slot_pool (pool, slots, include_deferred) VALUES ('none', 0, false) ON CONFLICT DO NOTHING"
    )
    airflow.sql("UPDATE dag SET is_paused = false WHERE dag_id = 'parked'")
    run = airflow.trigger("parked")
    wait_for(lambda: {state for state, _ in run.states().values()} == {"scheduled"}, 300, "the tasks")
    airflow.sql("UPDATE dag SET is_paused = true WHERE dag_id = 'parked'")
    defer(airflow, run, [("bench_triggers.Probe", {"path": str(ticks)})], first=_PROBE_INDEX)
    airflow.start_triggerer()
    try:
        wait_for(ticks.exists, what="the probe")
        yield run
    finally:
        airflow.triggerer.kill()  # or it would cancel the jobs
        airflow.sql("DELETE FROM dag_run WHERE run_id = %s; DELETE FROM trigger", run.run_id)


def longest_stall_ms(ticks, start, end):
    pairs = itertools.pairwise(map(float, ticks.read_text().split("\n")[:-1]))
    return 1000 * max(later - earlier for earlier, later in pairs if start <= later <= end)


def defer(airflow, run, triggers, first=0):
    """Write what a worker's deferral would. Each trigger is a class path and its arguments."""
    rows = [(path, json.dumps(kwargs), run.run_id, index) for index, (path, kwargs) in enumerate(triggers, first)]
    airflow.sql(_DEFER * len(rows), *(value for row in rows for value in row))


def trigger_logs(airflow, run):
    return list(airflow.home.glob(f"logs/dag_id={run.dag_id}/run_id={run.run_id}/*/map_index=*/*.trigger.*.log"))


def fired_at(airflow, run):
    """By map index, when the task's last trigger fired. Now and then Airflow says so in the triggerer's own log."""
    texts = [path.read_text() for path in trigger_logs(airflow, run)] + [airflow.triggerer.log()]
    times = {}
    for line in "\n".join(texts).splitlines():
        if "Trigger fired event" in line and (task := re.search(rf"{run.run_id}/\w+/(\d+)/", line)):
            at = datetime.fromisoformat(re.search(r"\d{4}-\d\d-\d\dT[\d:.]+", line)[0] + "+00:00").timestamp()
            times[int(task[1])] = max(at, times.get(int(task[1]), at))
    return times


def submit(bench, directory, jobs):
    """Submit jobs, given as `JobSpec` arguments, to Slurm. Returns a trigger for each."""
    (directory / "jobs.json").write_text(json.dumps(jobs))
    return run_program(
        "submitting", directory / "jobs.json", connection=bench.connection("slurm", directory, ssh=False)
    )
