"""What sets a run of DAGMan apart from other jobs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources

if TYPE_CHECKING:
    from airflow_provider_batch._model.handle import JobHandle

# In ``JobHandle.native``: the path of the copy of the DAG file that this job runs.
COPY = "dag"
_NOT_FOR_DAGS = (
    *("env", "setup", "nodes", "ntasks", "ntasks_per_node", "escalate", "container"),
    *("inputs", "outputs", "produces", "publish", "reuse"),
)


@dataclass(frozen=True)
class Resumption:
    """
    An earlier run to carry on from.

    :param directory: that job's directory
    :param done: the nodes to leave out. None means those that it finished, provided that it ran the same DAG.
    :param resources: by node, what it asks for in place of its own request
    """

    directory: str
    done: tuple[str, ...] | None = None
    resources: Mapping[str, Resources] = field(default_factory=dict)


def check_dag_arguments(job: object) -> None:
    """Refuse what makes no sense for a DAG, given a spec or an operator."""
    if given := [name for name in _NOT_FOR_DAGS if getattr(job, name, None)]:
        raise InvalidInput(f"{' and '.join(given)} cannot be used with dag_file. Say it in the nodes' submit files.")


def is_dag(handle: JobHandle) -> bool:
    return COPY in handle.native


def dagman_of(handle: JobHandle) -> str:
    """The id of the DAGMan job itself."""
    return f"{handle.job_id}.0"
