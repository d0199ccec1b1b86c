"""An sbatch script as a plan. Slurm's renderer settles the options, so they are those that a cluster would get."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._model.units import parse_count
from airflow_provider_batch._schedulers.local.launch import TASKS, Launch
from airflow_provider_batch._schedulers.local.plan import (
    ARRAY,
    SINGLE,
    Plan,
    PlannedJob,
    crowding,
    ignoring,
    with_srun,
    wrapped_launch,
)
from airflow_provider_batch._schedulers.local.settings import LocalSettings
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.directives import Options
from airflow_provider_batch._schedulers.slurm.notation import expand_path, parse_array, parse_memory, parse_time
from airflow_provider_batch._schedulers.slurm.render import render
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings

_UNDERSTOOD = {"array", "chdir", "comment", "export", "hold", "job-name", "input", "output", "error", "open-mode"}
_UNDERSTOOD |= {"cpus-per-task", "ntasks", "ntasks-per-node", "mem", "mem-per-cpu", "time", "no-requeue"}
_ECHOED = {"job-name": "JOB_NAME", "partition": "JOB_PARTITION", "account": "JOB_ACCOUNT", "qos": "JOB_QOS"}
_ECHOED |= {"cpus-per-task": "CPUS_PER_TASK", "ntasks-per-node": "NTASKS_PER_NODE"}


def plan_script(submission: Submission, settings: LocalSettings, number: int, login: Mapping[str, str]) -> Plan:
    rendered = render(submission, SlurmSettings.model_construct(**dict(settings)))
    header = directives.parse(rendered.text)
    options = header.options
    resources, sizes = _request(options)
    if exact := submission.spec.resources.clamp(settings.limits)[0].walltime:
        resources = replace(resources, walltime=exact)  # Slurm's rounding up to minutes only slows a test down
    env = {**login, **_exported(options), **sizes, **_job_variables(options, submission)}
    env, files = with_srun(env, submission.directory)
    indexes, throttle = parse_array(options["array"] or "") if "array" in options else ((), None)
    if indexes:
        env |= _array_variables(indexes, number)
    patterns, cwd = _file_patterns(options), rendered.cwd or submission.cwd

    def launch(index: int | None, own_number: int) -> Launch:
        job_id = str(number) if index is None else ARRAY.format(number, index)
        names = {"name": env["SLURM_JOB_NAME"], "user": env.get("USER", ""), "node": env["SLURMD_NODENAME"]}
        paths = {
            name: expand_path(pattern, cwd=cwd, job_id=job_id, raw_id=str(own_number), **names)
            for name, pattern in patterns.items()
        }
        variables = {"SLURM_JOB_ID": str(own_number), "SLURM_JOBID": str(own_number)}
        variables |= {TASKS: sizes[TASKS]} if TASKS in sizes else {}
        return wrapped_launch(submission, index)._replace(
            env=variables if index is None else {**variables, "SLURM_ARRAY_TASK_ID": str(index)},
            stdin=paths.get("input"),
            stdout=paths["output"],
            stderr=paths.get("error", paths["output"]),
            append=(options.get("open-mode") or "").lower().startswith("a"),
        )

    # As in Slurm, each element has a number of its own, and the last has that of the array.
    jobs = [
        PlannedJob(index or 0, launch(index, number + (place + 1) % max(1, len(indexes))), resources)
        for place, index in enumerate(indexes or [None])
    ]
    unused = [f"--{name}" for name in options if name not in _UNDERSTOOD and (name, options[name]) != ("nodes", "1")]
    return Plan(
        jobs=jobs,
        member_format=ARRAY if indexes else SINGLE,
        env=env,
        max_running=throttle,
        user_hold="hold" in options,
        cwd=rendered.cwd,
        files=files,
        warnings=(*rendered.warnings, *crowding(resources, settings), *ignoring([*unused, *header.foreign])),
    )


def _request(options: Options) -> tuple[Resources, dict[str, str]]:
    """What all of the job's nodes would add up to, and the variables that tell the script so."""

    def count(name: str, default: int = 1) -> int:
        value = options.get(name)
        return parse_count(value.partition("-")[0] or value, f"--{name}") if value else default

    tasks = count("ntasks", count("nodes") * count("ntasks-per-node"))
    cpus = tasks * count("cpus-per-task")
    per_node, per_cpu = (parse_memory(options.get(name) or "0") for name in ("mem", "mem-per-cpu"))
    memory = per_node * count("nodes")
    variables = {"CPUS_ON_NODE": cpus, "JOB_CPUS_PER_NODE": cpus, "TASKS_PER_NODE": tasks}
    variables |= {"MEM_PER_NODE": memory, "MEM_PER_CPU": per_cpu}
    if options.keys() & {"ntasks", "ntasks-per-node"}:
        variables |= {"NTASKS": tasks, "NPROCS": tasks}
    resources = Resources(cpus, memory or per_cpu * cpus or None, walltime=parse_time(options.get("time") or "0"))
    return resources, {f"SLURM_{name}": str(value) for name, value in variables.items() if value}


def _file_patterns(options: Options) -> dict[str, str]:
    """As on Slurm, ``none`` is no file, and an empty name is the directory, which no job can write to."""
    given: dict[str, str] = {name: options[name] or "" for name in ("output", "error") if name in options}
    if stdin := options.get("input"):
        given["input"] = stdin
    return {name: os.devnull if pattern.lower() == "none" else pattern for name, pattern in given.items()}


def _exported(options: Options) -> dict[str, str]:
    assignments = [each.partition("=") for each in (options.get("export") or "").split(",")]
    return {name: value for name, sign, value in assignments if name and sign}


def _job_variables(options: Options, submission: Submission) -> dict[str, str]:
    host = socket.gethostname()
    variables = {
        **{variable: options[name] or "" for name, variable in _ECHOED.items() if name in options},
        **dict.fromkeys(("SUBMIT_HOST", "JOB_NODELIST", "NODELIST"), host),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), "1"),
        **dict.fromkeys(("PROCID", "LOCALID", "NODEID"), "0"),
        "SUBMIT_DIR": submission.cwd,
        "CLUSTER_NAME": "local",
    }
    others = {"SLURMD_NODENAME": host, "ENVIRONMENT": "BATCH", "TMPDIR": "/tmp"}
    return {f"SLURM_{name}": value for name, value in variables.items()} | others


def _array_variables(indexes: tuple[int, ...], number: int) -> dict[str, str]:
    steps = {later - earlier for earlier, later in pairwise(indexes)}
    variables = {"JOB_ID": number, "TASK_COUNT": len(indexes), "TASK_MIN": indexes[0], "TASK_MAX": indexes[-1]}
    variables["TASK_STEP"] = steps.pop() if len(steps) == 1 else 1
    return {f"SLURM_ARRAY_{name}": str(value) for name, value in variables.items()}
