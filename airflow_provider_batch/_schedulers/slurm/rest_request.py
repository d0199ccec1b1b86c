"""sbatch's options as the fields of slurmrestd's job description. Pure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_provider_batch._model.submission import Rendered
from airflow_provider_batch._schedulers.slurm import hosts, native
from airflow_provider_batch._schedulers.slurm.notation import parse_memory

_MAIL = {"ALL": ["BEGIN", "END", "FAIL", "REQUEUE", "STAGE_OUT", "INVALID_DEPENDENCY"], "NONE": []}


def _limit(text: str) -> int | dict[str, bool]:
    return native.minutes(text) or {"set": False, "infinite": True}


_FIELDS: native.Fields = {
    **{name: (name, str) for name in ("account", "array", "comment", "dependency", "licenses", "nodes")},
    **{name: (name, str) for name in ("partition", "prefer", "qos", "reservation", "wckey")},
    "chdir": ("current_working_directory", str),
    "constraint": ("constraints", str),
    "cpus-per-task": ("cpus_per_task", int),
    "error": ("standard_error", str),
    "exclude": ("excluded_nodes", hosts.expand),
    "exclusive": ("shared", lambda text: [{"": "none", "user": "user", "mcs": "mcs"}[text]]),
    "gpus": ("tres_per_job", lambda text: f"gres/gpu:{text}"),
    "gres": ("tres_per_node", lambda text: ",".join(f"gres/{each.removeprefix('gres/')}" for each in text.split(","))),
    "input": ("standard_input", str),
    "job-name": ("name", str),
    "mail-type": (
        "mail_type",
        lambda text: [kind for each in text.upper().split(",") for kind in _MAIL.get(each, [each])],
    ),
    "mail-user": ("mail_user", str),
    "mem": ("memory_per_node", parse_memory),
    "mem-per-cpu": ("memory_per_cpu", parse_memory),
    "nice": ("nice", lambda text: int(text or 100)),
    "no-requeue": ("requeue", lambda _: False),
    "nodelist": ("required_nodes", hosts.expand),
    "ntasks": ("tasks", int),
    "ntasks-per-node": ("tasks_per_node", int),
    "open-mode": ("open_mode", lambda text: [text.upper()]),
    "output": ("standard_output", str),
    "requeue": ("requeue", lambda _: True),
    "time": ("time_limit", _limit),
    "time-min": ("time_minimum", _limit),
    "tmp": ("temporary_disk_per_node", parse_memory),
}


def changes(options: Mapping[str, str | None]) -> dict[str, Any]:
    return native.translate(options, _FIELDS, "rest")


def job(rendered: Rendered) -> dict[str, Any]:
    fields = changes(native.job_options(rendered, "rest"))
    # What sbatch would add. The first variable asks for the user's login environment.
    environment = ["SLURM_GET_USER_ENV=1", f"SLURM_SUBMIT_DIR={rendered.submission.cwd}"]
    return {**fields, "script": rendered.text, "environment": environment, "hold": True}
