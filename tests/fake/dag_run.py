"""One run of a DAG: which tasks start when. It knows the trigger rules ``all_success`` and ``all_done``."""

from airflow.sdk.definitions.mappedoperator import MappedOperator

from tests.fake.tasks import FINISHED, Row


class DagRun:
    """Set ``dag`` to deploy a new version of it."""

    def __init__(self, dag, run_id, clock, calls, triggerer):
        self.dag, self.run_id, self.clock, self.calls, self.triggerer = dag, run_id, clock, calls, triggerer
        self.clear_number = 0
        self.rows = {task_id: [Row(self, task_id)] for task_id in dag.task_ids}
        self.has_ended = self._will_look = False
        self.look_soon()

    def row(self, task_id, map_index=-1):
        return self.rows[task_id][max(0, map_index)]

    @property
    def last(self):
        """The row of the DAG's only leaf."""
        [leaf] = self.dag.leaves
        return self.row(leaf.task_id)

    def task_states(self, map_index, task_ids):
        rows = [row for task_id in task_ids for row in self.rows[task_id] if map_index in (None, row.map_index)]
        return {self.run_id: {f"{row.task_id}_{row.map_index}".removesuffix("_-1"): row.state for row in rows}}

    def skip(self, task_ids):
        for task_id in task_ids:
            self.row(task_id).state = "skipped"

    def look_soon(self):
        self.has_ended = False
        if not self._will_look:
            self._will_look = True
            self.clock.after(1, self._look)

    def _look(self):
        self._will_look = False
        for task in self.dag.tasks:
            upstream = {row.state for task_id in task.upstream_task_ids for row in self.rows[task_id]}
            if upstream <= set(FINISHED) and any(row.state is None for row in self.rows[task.task_id]):
                self._begin(task, upstream)
        self.has_ended = all(row.state in FINISHED for rows in self.rows.values() for row in rows)

    def _begin(self, task, upstream):
        if task.trigger_rule != "all_done" and upstream - {"success"}:
            self.row(task.task_id).mark("upstream_failed" if upstream - {"success", "skipped"} else "skipped")
            return
        if isinstance(task, MappedOperator) and self.row(task.task_id).map_index < 0:
            [(name, source)] = task.expand_input.value.items()
            values = enumerate(self.row(source.operator.task_id).result)
            self.rows[task.task_id] = [Row(self, task.task_id, index, {name: value}) for index, value in values]
        for row in self.rows[task.task_id]:
            if row.state is None:
                row.begin_try()
