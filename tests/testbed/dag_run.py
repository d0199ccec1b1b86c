"""One run of a DAG on the testbed's Airflow: what a user sees of it and can do to it."""

import json

from tests.testbed.waiting import wait_for

RUN_ENDED = ("success", "failed")
TASK_ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")


def _plain_text(record):
    errors = [f"{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail") or []]
    return "\n".join([str(record.get("event", "")), *errors])


class DagRun:
    """Actions go through the REST API. Waits poll the database, which costs far less."""

    def __init__(self, airflow, dag_id, run_id):
        self.dag_id = dag_id
        self.run_id = run_id
        self._airflow = airflow
        self._path = f"/dags/{dag_id}/dagRuns/{run_id}"

    def state(self):
        query = "SELECT state FROM dag_run WHERE dag_id = %s AND run_id = %s"
        return self._airflow.sql(query, self.dag_id, self.run_id)[0][0]

    def states(self):
        """The state and the try of each task, by task id and map index."""
        query = "SELECT task_id, map_index, state, try_number FROM task_instance WHERE dag_id = %s AND run_id = %s"
        return {row[:2]: row[2:] for row in self._airflow.sql(query, self.dag_id, self.run_id)}

    def task(self, task_id, map_index=-1):
        return self._airflow.api("GET", self._task_path(task_id, map_index))

    def tasks(self):
        tasks = []
        while True:
            paging = {"offset": len(tasks), "limit": 100, "order_by": "id"}
            page = self._airflow.api("GET", f"{self._path}/taskInstances", params=paging)
            if not page["task_instances"]:
                return sorted(tasks, key=lambda task: (task["task_id"], task["map_index"]))
            tasks += page["task_instances"]

    def wait(self, timeout=180):
        """Wait for the run to end, and return its state."""
        wait_for(lambda: self.state() in RUN_ENDED, timeout, f"{self._path} to end", details=self.describe)
        return self.state()

    def wait_task(self, task_id, *states, map_index=-1, try_number=None, timeout=120):
        """Wait for one of the states (by default, any final one), and return the task as it is just after that."""
        states = states or TASK_ENDED
        what = f"{task_id}[{map_index}] to be {' or '.join(map(str, states))} on try {try_number or 'any'}"
        query = """
            SELECT task.state, task.try_number, run.state
            FROM task_instance task JOIN dag_run run USING (dag_id, run_id)
            WHERE dag_id = %s AND run_id = %s AND task_id = %s AND map_index = %s
        """

        def arrived():
            for state, current_try, run_state in self._airflow.sql(query, self.dag_id, self.run_id, task_id, map_index):
                if state in states and try_number in (None, current_try):
                    return True
                if state in TASK_ENDED and run_state in RUN_ENDED:
                    raise AssertionError(f"Waited for {what}, but the run has ended\n{self.describe()}")
            return False

        wait_for(arrived, timeout, what, details=self.describe)
        return self.task(task_id, map_index)

    def log(self, task_id, try_number=None, map_index=-1, triggerer=None):
        """The messages of a try (by default, the latest) from worker and trigger, in order, with any exceptions.

        With `triggerer`, the id of its row in the job table, only those from there.
        """
        directory = self._airflow.home / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        if map_index >= 0:
            directory /= f"map_index={map_index}"
        try_number = try_number or self.states().get((task_id, map_index), (None, 0))[1]
        suffix = f".trigger.{triggerer}.log" if triggerer else "*"
        records = [
            json.loads(line)
            for file in directory.glob(f"attempt={try_number}.log{suffix}")
            for line in file.read_bytes().split(b"\n")[:-1]  # the last line may be half written
        ]
        return "\n".join(map(_plain_text, sorted(records, key=lambda record: record.get("timestamp", ""))))

    def xcom(self, task_id, key="return_value", map_index=-1):
        """The value, or None if there is none."""
        path = f"{self._path}/taskInstances/{task_id}/xcomEntries/{key}"
        response = self._airflow.client.get(f"/api/v2{path}", params={"map_index": map_index, "deserialize": True})
        return None if response.status_code == 404 else response.raise_for_status().json()["value"]

    def clear(self, task_id, map_index=None, downstream=False):
        body = {
            "dag_run_id": self.run_id,
            "task_ids": [task_id if map_index is None else [task_id, map_index]],
            "include_downstream": downstream,
            "only_failed": False,
            "dry_run": False,
        }
        self._airflow.api("POST", f"/dags/{self.dag_id}/clearTaskInstances", json=body)

    def mark(self, task_id, state, map_index=-1):
        self._airflow.api("PATCH", self._task_path(task_id, map_index), json={"new_state": state})

    def mark_run(self, state):
        self._airflow.api("PATCH", self._path, json={"state": state})

    def describe(self):
        """The state of each task, and the ends of the logs that may explain it."""
        tasks = self.tasks()
        lines = [f"{t['task_id']}[{t['map_index']}]: {t['state']}, try {t['try_number']}" for t in tasks]
        for task in [task for task in tasks if task["try_number"] and task["state"] != "success"][:5]:
            log = self.log(task["task_id"], task["try_number"], task["map_index"])
            lines += [f"--- log of {task['task_id']}[{task['map_index']}]", *log.splitlines()[-20:]]
        return "\n".join([*lines, self._airflow.log_tails()])

    def _task_path(self, task_id, map_index):
        return f"{self._path}/taskInstances/{task_id}" + (f"/{map_index}" if map_index >= 0 else "")
