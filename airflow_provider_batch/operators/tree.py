"""Jobs that add more jobs while they run."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import TaskGroup

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._model.staged_paths import NO_TREE_OUTPUTS
from airflow_provider_batch._model.units import parse_count
from airflow_provider_batch.operators._job import BaseJobOperator
from airflow_provider_batch.operators._tree_tasks import (
    JobTreeFinishOperator,
    JobTreeNodeOperator,
    JobTreePlanOperator,
    JobTreeStartOperator,
)

if TYPE_CHECKING:
    from airflow.sdk import XComArg

_GROUP_ARGUMENTS = ("dag", "parent_group", "default_args", "tooltip", "doc_md", "group_display_name", "ui_color")


class JobTree(TaskGroup):
    """
    A task group that runs a tree of jobs: ``start``, then ``plan_N`` and the mapped ``wave_N``, then ``finish``.

    Any other argument of a job, such as ``memory`` or ``escalate``, is the default for every node.
    Any other argument of a task, such as ``pool`` or ``execution_timeout``, goes to each task of the group.

    :param group_id: the name of the task group
    :param root: the first job: a function, called as ``root(job, *args, **kwargs)``
    :param command: in place of ``root``, a command that appends lines to ``$BATCH_SPAWN``
    :param args: positional arguments for ``root``; templated, and may hold other tasks' outputs
    :param kwargs: keyword arguments for ``root``, treated like ``args``
    :param waves: how many levels get a row for each node. ``finish`` runs the rest; 0 suits huge trees.
        With ``pilots`` there are none, since a row runs a job of its own.
    :param pilots: as for an array. A node that is too large for a slot gets a job of its own.
    :param max_cpus: the most CPUs that the tree's queued and running jobs may ask for together
    :param node_retries: how often a failed node runs again. Airflow's ``retries`` add nothing to that.
    :param max_nodes: a tree that would grow larger is stopped
    :param python: the interpreter on the cluster, as one program or an argv
    :param report_all_logs: ``finish`` also shows the end of the output of nodes that succeeded
    """

    def __init__(
        self,
        group_id: str,
        *,
        root: Callable[..., Any] | None = None,
        command: str | Sequence[Any] | None = None,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
        waves: int = 4,
        pilots: int | Mapping[str, Any] | None = None,
        max_cpus: int | None = None,
        node_retries: int = 0,
        max_nodes: int = 1_000_000,
        python: str | Sequence[str] = "python3",
        report_all_logs: bool = False,
        **arguments: Any,
    ) -> None:
        if (root is None) == (command is None):
            raise InvalidInput("Give JobTree exactly one of root and command.")
        if root is None and (args or kwargs):
            raise InvalidInput("args and kwargs belong to root. Give command as a list instead.")
        if root is not None and not inspect.isfunction(root):
            raise InvalidInput(f"root must be a plain function, not {type(root).__name__}.")
        if arguments.get("outputs"):
            raise InvalidInput(NO_TREE_OUTPUTS)
        waves = parse_count(waves, "waves", least=0) if pilots is None else 0
        limits = {
            "retries": parse_count(node_retries, "node_retries", least=0),
            "max_cpus": None if max_cpus is None else parse_count(max_cpus, "max_cpus"),
            "pilots": Pilots.parse(pilots),
            "max_nodes": parse_count(max_nodes, "max_nodes"),
            "python": (python,) if isinstance(python, str) else tuple(python),
            "for_xcom": bool(arguments.get("do_xcom_push", True)),
        }
        super().__init__(group_id, **{name: arguments.pop(name) for name in _GROUP_ARGUMENTS if name in arguments})

        job_names = inspect.signature(BaseJobOperator.__init__).parameters
        whole = {name: arguments.pop(name) for name in list(arguments) if name in job_names or name == "requirements"}
        whole |= {"root": root, "command": command, "root_args": args, "root_kwargs": kwargs, "limits": limits}
        # These concern the group as a whole, so they belong to its first or its last task.
        first = {name: arguments.pop(name) for name in ("trigger_rule", "inlets") if name in arguments}
        last = {name: arguments.pop(name) for name in ("outlets", "multiple_outputs") if name in arguments}
        each = {**arguments, "dag": self.dag, "task_group": self}
        linked = {**each, "do_xcom_push": True}

        start = JobTreeStartOperator(task_id="start", **whole, **first, **linked)
        if start.reuse:
            raise InvalidInput(
                "reuse cannot be used with a job tree, whose work is known only as it runs. Give reuse=False."
            )
        if isinstance(start.checkpoint, Mapping) and start.checkpoint.get("directory"):
            raise InvalidInput(
                "checkpoint['directory'] cannot be used with a job tree: each node has its own. Leave it out."
            )
        chain = [f"{self.group_id}.{kind}_{wave}" for wave in range(1, waves + 1) for kind in ("plan", "wave")]
        previous: Any = start
        for wave in range(1, waves + 1):
            later = chain[2 * wave - 1 :]
            plan = JobTreePlanOperator(
                task_id=f"plan_{wave}",
                start_id=start.task_id,
                wave=wave,
                later=later,
                trigger_rule="all_done",
                **linked,
            )
            previous >> plan
            previous = JobTreeNodeOperator.partial(
                task_id=f"wave_{wave}",
                root=root,
                map_index_template="{{ task.node['label'] }}",
                trigger_rule="all_success",
                **each,
            ).expand(node=plan.output)
        self._finish = JobTreeFinishOperator(
            task_id="finish",
            start_id=start.task_id,
            report_all_logs=report_all_logs,
            trigger_rule="all_done",
            **whole,
            **last,
            **each,
        )
        previous >> self._finish

    @property
    def output(self) -> XComArg:
        """The root's result: that of its last follow-on."""
        return self._finish.output
