"""What counts as the work of a job, for ``reuse`` and ``checkpoint``. Pure."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from airflow_provider_batch._model.call import mentions
from airflow_provider_batch._model.references import MARKER, Reference, is_reference, references_in, with_references
from airflow_provider_batch._model.spec import JobSpec

# Every argument of a job is in one of these two, and a test sees to that. One that is in neither would count as work.
WORK = (
    *("command", "script", "local_script", "submit_file", "local_submit_file", "dag_file", "local_dag_file", "args"),
    *("macros", "env", "setup", "cwd", "options", "files", "container", "inputs", "outputs", "produces"),
    *("requirements", "python", "cpus", "gpus", "nodes", "ntasks", "ntasks_per_node", "exit_codes", "items", "conn_id"),
)
NOT_WORK = (
    *("memory", "disk", "walltime", "partition", "account", "priority", "sites", "exclude_sites"),
    *("held_timeout", "queue_timeout", "on_lost", "escalate", "item_retries", "max_running", "pilots", "deferrable"),
    *("publish", "reuse", "checkpoint", "name", "task_env", "worker_dir"),
)
_PLACES = "the order of its references"
_INDEX = "BATCH_INDEX"
_MAX_DIFFERENCES_TOLD = 5

Parts = dict[str, str]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:40]


def parts_of(spec: JobSpec, conn_id: str, contents: Mapping[str, str]) -> Parts:
    """
    A digest of each thing that decides the outcome, by a name for the log.

    :param spec: its references have their identities of now
    :param contents: what stands for the contents of its script and its ``inputs``, by such names
    """
    arguments = {name: value for name, value in spec.wherever_it_is_from().items() if name not in NOT_WORK}
    arguments |= arguments.pop("files") if spec.is_function else {}
    arguments |= {name: dict(sorted(arguments[name].items())) for name in ("env", "macros") if name in arguments}
    references = list(references_in(arguments))
    # Paths stand apart, so that a new file does not look like an edit to the command.
    parts = _without_references(arguments)
    places = [[name, with_references(each, _place)] for name, each in arguments.items() if each != parts.get(name)]
    parts |= {f"the file {each['path']}": each["identity"] for each in references}
    parts |= {"conn_id": conn_id, _PLACES: places, **contents}
    return {name: digest(value) for name, value in parts.items()}


def _place(reference: Reference) -> dict[str, Any]:
    return {MARKER: reference["path"], "pickle": reference.get("pickle")}


def _without_references(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_references(each) for key, each in value.items() if not is_reference(each)}
    return [_without_references(each) for each in value if not is_reference(each)] if isinstance(value, list) else value


def key_of(parts: Parts) -> str:
    return digest(sorted(parts.items()))


def item_keys(shared: str, item: Any, index: int | None) -> tuple[str, str]:
    """The key of an item's work, and a digest of the item alone that a change in its files leaves the same."""
    whole = with_references(item, lambda each: _place(each) | {"identity": each["identity"]})
    return digest([shared, whole, index]), digest(with_references(item, _place))[:12]


def needs_index(spec: JobSpec) -> bool:
    """Whether an item is given its index. With ``reuse`` that makes the index part of its work."""
    words = [spec.command] if isinstance(spec.command, str) else spec.command or ()
    texts = (*words, str(spec.setup or ""))
    return (
        not spec.reuse or any(_INDEX in text for text in texts) or (spec.is_function and mentions(spec.files, _INDEX))
    )


def differences(before: Parts, now: Parts) -> str:
    """In words; empty if there are none."""
    said = [f"{name} {'has changed' if name in before else 'is new'}" for name in now if before.get(name) != now[name]]
    said += [f"{name} is no longer given" for name in before if name not in now]
    said = [each for each in said if not each.startswith(_PLACES)] or said  # it changes with most others
    more = len(said) - _MAX_DIFFERENCES_TOLD
    return "; ".join(said[:_MAX_DIFFERENCES_TOLD] + [f"and {more} more"] * (more > 0))
