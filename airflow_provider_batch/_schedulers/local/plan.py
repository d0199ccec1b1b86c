"""A submission as this backend will run it."""

from __future__ import annotations

import os
import pwd
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files as package_files

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.resources import Resources, format_amount
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers.local.launch import TASKS, UMASK, Launch
from airflow_provider_batch._schedulers.local.settings import LocalSettings
from airflow_provider_batch._transport.local import LocalTransport

ENFORCED = ("cpus", "memory", "walltime")
SINGLE, ARRAY, CLUSTER = "{0}", "{0}_{1}", "{0}.{1}"
_JOBS_SHOWN = 10
_SRUN = ".batch/bin/srun"


@dataclass(frozen=True)
class PlannedJob:
    position: int
    launch: Launch
    resources: Resources


@dataclass(frozen=True)
class Plan:
    """
    :param member_format: makes a job's id from the submission's id and the job's position
    :param env: variables that all jobs share
    :param cwd: as in ``Rendered``, and so are ``files``
    """

    jobs: Sequence[PlannedJob]
    member_format: str
    env: Mapping[str, str] = field(repr=False)
    max_running: int | None = None
    user_hold: bool = False
    cwd: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def is_array(self) -> bool:
        return self.member_format == ARRAY

    def describe(self) -> str:
        lines = [f"# At most {self.max_running} at once"] if self.max_running else []
        for job in self.jobs[:_JOBS_SHOWN]:
            asked = [f"{name} {format_amount(name, getattr(job.resources, name))}" for name in _enforced(job.resources)]
            streams = {"<": job.launch.stdin, ">": job.launch.stdout, "2>": job.launch.stderr}
            redirections = [f"{sign}{shlex.quote(path)}" for sign, path in streams.items() if path]
            lines += [
                f"# Job {job.position}: {', '.join(asked)}",
                " ".join([shlex.join(job.launch.argv), *redirections]),
            ]
        if len(self.jobs) > _JOBS_SHOWN:
            lines.append(f"# and {len(self.jobs) - _JOBS_SHOWN} more")
        return "\n".join(lines) + "\n"


def slots_of(settings: LocalSettings) -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return settings.slots or usable or 1


async def login_environment() -> dict[str, str]:
    """What the account's profile makes of ``plain_environment``, with its umask. The worker's PATH stays in front."""
    env, umask = await LocalTransport(environment=plain_environment).login()
    path = dict.fromkeys(f"{plain_environment()['PATH']}:{env.get('PATH', os.defpath)}".split(":"))
    return env | {"PATH": ":".join(path), UMASK: umask}


def plain_environment() -> dict[str, str]:
    """What a login starts with. The worker's other variables hold Airflow's secrets."""
    env = {"PATH": os.defpath}
    try:
        user = pwd.getpwuid(os.getuid())
        env |= {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": user.pw_shell}
    except KeyError:
        pass  # a container may run under an id that has no name
    return env | {name: os.environ[name] for name in ("PATH", "HOME", "USER", "SHELL", "LANG") if name in os.environ}


def settle(asked: Resources, settings: LocalSettings, fallback: Resources) -> tuple[Resources, list[str]]:
    """The request after the connection's defaults, the fallback and the limits; and what to warn of."""
    resources = asked.over(settings.defaults.resources).over(fallback).over(Resources(cpus=1))
    return resources.clamp(settings.limits)


def crowding(resources: Resources, settings: LocalSettings) -> list[str]:
    if (resources.cpus or 1) > (slots := slots_of(settings)):
        return [f"The job asks for {resources.cpus} CPUs and there are {slots} slots, so it will run alone"]
    return []


def unenforced(resources: Resources) -> list[str]:
    harmless = {"nodes": 1, "ntasks": 1, "ntasks_per_node": 1, "gpus": 0}
    given = resources.arguments()
    return [name for name, value in given.items() if name not in ENFORCED and value != harmless.get(name)]


def ignoring(names: Iterable[str]) -> list[str]:
    """The one warning about everything that has no effect here."""
    listed = ", ".join(dict.fromkeys(names))
    return [f"The local backend ignores {listed}"] if listed else []


def wrapped_launch(submission: Submission, index: int | None) -> Launch:
    own = submission.directory if index is None else f"{submission.directory}/{index}"
    return Launch(
        argv=[
            "bash",
            "-p",
            f"{submission.directory}/{job_directory.WRAPPER}",
            *([] if index is None else [str(index)]),
        ],
        cwd=submission.directory,
        env={},
        stdout=f"{own}/{job_directory.STDOUT}",
        stderr=f"{own}/{job_directory.STDERR}",
    )


def with_srun(env: Mapping[str, str], directory: str) -> tuple[dict[str, str], dict[str, bytes]]:
    """The variables and the files with which a job has our stand-in for srun."""
    env, srun = dict(env), f"{directory}/{_SRUN}"
    env["PATH"] = f"{os.path.dirname(srun)}{os.pathsep}{env['PATH']}"
    if os.path.isdir(directory) and not os.access(srun, os.X_OK):
        env["BASH_FUNC_srun%%"] = f'() {{ bash -p {shlex.quote(srun)} "$@"; }}'  # work_dir is mounted noexec
    return env, {_SRUN: package_files(__package__).joinpath("srun.sh").read_bytes()}


def plan_command(submission: Submission, settings: LocalSettings, login: Mapping[str, str]) -> Plan:
    resources, warnings = settle(submission.spec.resources, settings, Resources())
    given = {**settings.defaults.options, **submission.spec.options}
    user_hold = str(given.pop("hold", False)).lower() == "true"
    options = [f"option {name}" for name in given]
    indexes = [None] if submission.size is None else range(submission.size)
    env, files, own = dict(login), dict[str, bytes](), dict[str, str]()
    if resources.ntasks or resources.ntasks_per_node:  # all tasks run on this one machine
        env, files = with_srun(env | {"SLURM_CPUS_PER_TASK": str(resources.cpus)}, submission.directory)
        own = {TASKS: str(resources.tasks)}
        resources = replace(resources, cpus=(resources.cpus or 1) * resources.tasks, ntasks=None, ntasks_per_node=None)
    return Plan(
        jobs=[
            PlannedJob(index or 0, wrapped_launch(submission, index)._replace(env=own), resources) for index in indexes
        ],
        member_format=SINGLE if submission.size is None else ARRAY,
        env=env,
        files=files,
        max_running=submission.max_running,
        user_hold=user_hold,
        warnings=(*warnings, *crowding(resources, settings), *ignoring([*unenforced(resources), *options])),
    )


def _enforced(resources: Resources) -> list[str]:
    return [name for name in ENFORCED if getattr(resources, name) is not None]
