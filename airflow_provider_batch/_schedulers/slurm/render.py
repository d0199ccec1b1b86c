"""What we send to sbatch: a stub script that holds every option, and starts the wrapper. Pure."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from collections.abc import Sequence

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import KEY_PATTERN
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.slurm import directives, request
from airflow_provider_batch._schedulers.slurm.notation import escape_path, parse_array, parse_memory, parse_time
from airflow_provider_batch._schedulers.slurm.options import Options, from_mapping

_LONGEST_TEXT = 1024  # bytes of a job's name or comment
_REFUSED = {
    "wrap": "it would replace the job; use command",
    "test-only": "no job would be queued",
    "help": "no job would be queued",
    "usage": "no job would be queued",
    "version": "no job would be queued",
    "uid": "we could not find or cancel another user's job",
}
# We do the waiting, and we need sbatch's answer in a known form.
_DROPPED = ("wait", "quiet", "parsable", "verbose")


def render(submission: Submission, settings: Settings, avoided: Sequence[str] = ()) -> Rendered:
    """``avoided`` are those of ``Submission.avoid_nodes`` that the job can do without."""
    spec = submission.spec
    if not spec.kind.is_wrapped:
        raise InvalidInput(f"{spec.kind} needs an HTCondor connection, and {settings.conn_id!r} is Slurm.")
    source_name = submission.source_name or "The script"
    file = directives.Directives({})
    if submission.source is not None:
        file = directives.parse(submission.source, source_name)

    options, warnings = _request(submission, settings, file.options)
    warnings += _file_warnings(file, source_name)
    if avoided:
        options["exclude"] = ",".join(filter(None, (options.get("exclude"), *avoided)))
    indexes = _add_array(options, submission)
    cwd = posixpath.join(submission.cwd, chdir) if (chdir := options.get("chdir")) else None
    if cwd:
        options["chdir"] = cwd
    _add_identity(options, submission)
    options["export"] = _export(options.get("export"))

    index = ' "$SLURM_ARRAY_TASK_ID"' if indexes else ""
    redirections = _add_output(options, submission.directory, cwd or submission.cwd, is_array=bool(indexes))
    lines = [
        "#!/bin/bash",
        *(directives.write(name, value) for name, value in options.items()),
        *file.foreign,
        "unset SLURM_JWT",
        "export PATH HOME=${HOME:-~} SLURM_EXPORT_ENV=ALL # srun passes on the job's variables",
        f"exec bash {shlex.quote(f'{submission.directory}/{job_directory.WRAPPER}')}{index}{redirections}",
    ]
    text = "\n".join(lines) + "\n"
    return Rendered(submission, text, indexes=indexes, cwd=cwd, warnings=tuple(warnings), user_hold="hold" in options)


def _request(submission: Submission, settings: Settings, in_file: Options) -> tuple[Options, list[str]]:
    resources = submission.spec.resources.over(settings.defaults.resources)
    arguments = request.from_resources(submission.spec.resources)
    defaults = request.from_resources(settings.defaults.resources)
    options = request.overrule(from_mapping(settings.defaults.options)[0], defaults)
    options = request.overrule(options, in_file)
    options = request.overrule(options, *from_mapping(submission.spec.options))
    options = request.overrule(options, arguments)
    for name in options.keys() & _REFUSED.keys():
        raise InvalidInput(f"The sbatch option --{name} cannot be used: {_REFUSED[name]}.")
    _check_values(options)
    if resources.sites and options.get("nodelist") == ",".join(resources.sites):
        options.setdefault("nodes", "1")  # without a count, Slurm takes all the nodes named and not any of them
    options, warnings = request.clamp(options, settings.limits)
    if (resources.priority or 0) > 0 and options.get("nice") == "0":
        warnings.append(request.PRIORITY_NOTE)
    if settings.memory_per_cpu:
        options = request.with_memory_per_cpu(options)
    nothing = (("gpus", "0"), ("nodelist", ""), ("exclude", ""))
    return {
        name: value for name, value in options.items() if name not in _DROPPED and (name, value) not in nothing
    }, warnings


def _check_values(options: Options) -> None:
    """sbatch would say only "Invalid --mem specification"."""
    for name, value in options.items():
        try:
            if name in ("mem", "mem-per-cpu", "mem-per-gpu", "tmp"):
                parse_memory(value or "")
            elif name in ("time", "time-min"):
                parse_time(value or "")
        except InvalidInput as error:
            raise InvalidInput(f"--{name}: {error}") from None


def _file_warnings(file: directives.Directives, name: str) -> list[str]:
    if any(re.match(r"#PBS.*\s-[tJ]|#BSUB.*\s-J.*\[", line) for line in file.foreign):
        raise InvalidInput(f"{name} asks for an array in a #PBS or #BSUB line. Write #SBATCH --array instead.")
    warnings = []
    if file.ignored:
        numbers = ", ".join(map(str, file.ignored[:10]))
        warnings.append(f"{name}: sbatch ignores #SBATCH when it is indented or below a command (line {numbers})")
    if file.foreign:
        warnings.append(
            f"{name}: #PBS and #BSUB lines are passed on, but lose to every other source of options, "
            "and the connection's limits do not apply to them"
        )
    return warnings


def _add_array(options: Options, submission: Submission) -> tuple[int, ...] | None:
    if submission.size is not None:
        if "array" in options:
            raise InvalidInput("--array cannot be used here: these jobs are submitted as an array already.")
        options["array"] = f"0-{submission.size - 1}" + (f"%{submission.max_running}" if submission.max_running else "")
    return parse_array(options["array"] or "")[0] if "array" in options else None


def _add_identity(options: Options, submission: Submission) -> None:
    options.setdefault("job-name", to_bytes(submission.name)[:_LONGEST_TEXT].decode(errors="ignore"))
    theirs = KEY_PATTERN.sub("", options.get("comment") or "")  # from a script that was copied out of a job directory
    room = _LONGEST_TEXT - len(submission.key) - 1
    if len(to_bytes(theirs)) > room:
        raise InvalidInput(f"--comment is longer than the limit of {room} bytes, which leaves room for the job's tag.")
    options["comment"] = f"{theirs} {submission.key}" if theirs else submission.key


def _export(asked: str | None) -> str:
    """ALL would be the worker's variables. Without it, the job starts from the user's login environment."""
    kept = re.sub(r"^(?:ALL|NONE)(?:,|$)|,ALL$|,ALL(?=,)", "", asked or "", flags=re.IGNORECASE)
    return kept or "NONE"


def _add_output(options: Options, directory: str, cwd: str, *, is_array: bool) -> str:
    """Set the output options. Returns the redirections for files whose path no pattern can express."""
    for name in options.keys() & {"output", "error", "input"}:
        # Slurm would expand a % in the working directory too.
        if (path := options[name]) and "%" in cwd and "\\" not in path:
            options[name] = posixpath.join(escape_path(cwd), path)
    # A requeued job keeps its earlier output. A file that every run shares is left to Slurm, which starts it afresh.
    if all(re.search(r"%\d*[AjJ]", options[name] or "") for name in options.keys() & {"output", "error"}):
        options.setdefault("open-mode", "append")
    if "output" in options:  # stderr goes with it, unless the user says otherwise
        return ""
    redirections = ""
    for name, descriptor, file in (("output", 1, job_directory.STDOUT), ("error", 2, job_directory.STDERR)):
        if name in options:
            continue
        if "\\" in directory:
            options[name] = os.devnull
            index = '/"$SLURM_ARRAY_TASK_ID"' if is_array else ""
            redirections += f" {descriptor}>>{shlex.quote(directory)}{index}/{file}"
        else:
            options[name] = f"{escape_path(directory)}{'/%a' if is_array else ''}/{file}"
    return redirections
