"""What we send to sbatch: a stub script that starts the wrapper, with four sources of options made one. Pure."""

from __future__ import annotations

import math
import os
import posixpath
import re
import shlex
import signal
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import timedelta

from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.checkpoint import SIGNALS
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import KEY_PATTERN
from airflow_provider_batch._model.resources import Resources, format_amount, overrides
from airflow_provider_batch._model.spec import Kind
from airflow_provider_batch._model.submission import Rendered, Submission
from airflow_provider_batch._model.text import to_bytes
from airflow_provider_batch._schedulers.slurm import directives
from airflow_provider_batch._schedulers.slurm.directives import Options, as_flag, from_mapping
from airflow_provider_batch._schedulers.slurm.notation import (
    escape_path,
    format_time,
    parse_array,
    parse_memory,
    parse_time,
)
from airflow_provider_batch._schedulers.slurm.settings import SlurmSettings

_LONGEST_TEXT = 1024  # bytes of a job's name or comment
_LONGEST_WARNING = 65535  # seconds
# These come from the session and not from the profile, so the node's login does not have them.
LOCALE = "LANG,LANGUAGE,LC_ALL,LC_COLLATE,LC_CTYPE,LC_MESSAGES,LC_NUMERIC,LC_TIME"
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

_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu", "tmp"), parse_memory),
    **dict.fromkeys(("time", "time-min"), parse_time),
}
# Slurm runs a copy of a script, so one that wants its own folder asks scontrol or squeue for its path.
_READS_COMMAND = re.compile(r"\bCommand\b|\bsqueue\b.*(%[.\d]*o\b|\bcommand\b)|\bcommand=")

_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_GPU_TYPE = re.compile(r"(?:^|[,:])(?!gpu:)([\w.+-]+):\d+")
# Each group is one setting: a source that gives any of its options overrules all of them in weaker sources.
_SETTINGS = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("requeue", "no-requeue"),
    ("exclusive", "oversubscribe"),
    ("nodelist", "nodefile"),
    ("nice", "priority"),
    _GPU_COUNTS,
)
PRIORITY_NOTE = (
    "Slurm lets only operators raise a job's priority, so a priority above 0 counts as 0. "
    "Give the other jobs a negative priority instead."
)


def render(submission: Submission, settings: SlurmSettings, avoided: Sequence[str] = ()) -> Rendered:
    """``avoided`` are those of ``Submission.avoid_nodes`` that the job can do without."""
    spec = submission.spec
    if not spec.kind.is_wrapped:
        raise InvalidInput(f"{spec.kind} needs an HTCondor connection, and {settings.conn_id!r} is Slurm.")
    source_name = submission.source_name or "The script"
    file = directives.Directives({})
    if submission.source is not None:
        file = directives.parse(submission.source, source_name)

    options, warnings = _request(submission, settings, file.options)
    warnings += _file_warnings(file, source_name) + _own_path_warnings(submission)
    if "output" not in options and re.search(r"\bslurm-\S*\.out\b", submission.source or ""):
        warnings.append(f"{source_name} names slurm-ID.out, which is not written here. Add #SBATCH -o slurm-%j.out")
    if avoided:
        options["exclude"] = ",".join(filter(None, (options.get("exclude"), *avoided)))
    indexes = _add_array(options, submission)
    walltime = parse_time(time) if (time := options.get("time")) else None
    if checkpoint := spec.checkpointing:
        if "signal" in options:
            warnings.append(f"checkpoint overrides the option {as_flag('signal', options['signal'])}")
        # Slurm's timer is up to a minute off, so the wrapper keeps its own. At 0, only a preemption sends the signal.
        seconds = 0 if walltime else min(_LONGEST_WARNING, int(checkpoint.before.total_seconds()))
        options["signal"] = f"B:{checkpoint.signal}@{seconds}"
    cwd = posixpath.join(submission.cwd, chdir) if (chdir := options.get("chdir")) else None
    if cwd:
        options["chdir"] = cwd
    _add_identity(options, submission)
    options["export"] = _export(options.get("export"))

    index = ' "$SLURM_ARRAY_TASK_ID"' if indexes else ""
    redirections = _add_output(options, submission.directory, cwd or submission.cwd, is_array=bool(indexes))
    lines = [
        "#!/bin/bash -p",
        *(directives.write(name, value) for name, value in options.items()),
        *file.foreign,
        "unset SLURM_JWT",
        *_task_count_restored(options),
        "export PATH HOME=${HOME:-~} SLURM_EXPORT_ENV=ALL # srun passes on the job's variables",
        f". {shlex.quote(f'{submission.directory}/{job_directory.WRAPPER}')}{index}{redirections}",
    ]
    text = "\n".join(lines) + "\n"
    rendered = Rendered(
        submission, text, indexes=indexes, cwd=cwd, warnings=tuple(warnings), user_hold="hold" in options
    )
    return replace(rendered, walltime=walltime, warning=_warning(options) if spec.kind is Kind.COMMAND else None)


def _warning(options: Options) -> str | None:
    """The signal that ``--signal=B:...`` sends to the batch shell. A command has none of its own that could trap it."""
    found = re.match(r"R?BR?:(?:SIG)?(\w+)", (options.get("signal") or "").upper())
    names = {str(signal.Signals[f"SIG{name}"].value): name for name in SIGNALS} | {name: name for name in SIGNALS}
    return names.get(found[1]) if found else None


def _task_count_restored(options: Options) -> list[str]:
    """When a job is released, Slurm 24.11 raises its count of tasks until each node has ``--ntasks-per-node``."""
    tasks, most = _count(options, "ntasks", 0), _count(options, "ntasks-per-node", 0)
    if not most or not (nodes := max(_count(options, "nodes"), math.ceil(tasks / most))) <= tasks < nodes * most:
        return []
    full, rest = divmod(tasks - nodes, most - 1)  # each node has one, and the first ones get the others
    runs = [(most, full), (rest + 1, 1), (1, nodes - full - 1)]
    layout = ",".join(f"{count}(x{times})" for count, times in runs if times)
    restore = f"export SLURM_NTASKS={tasks} SLURM_NPROCS={tasks} SLURM_TASKS_PER_NODE='{layout}'"
    return [f'[ "$SLURM_NTASKS" != {nodes * most} ] || {restore}']


def _request(submission: Submission, settings: SlurmSettings, in_file: Options) -> tuple[Options, list[str]]:
    resources = submission.spec.resources.over(settings.defaults.resources)
    arguments = from_resources(submission.spec.resources)
    defaults = from_resources(settings.defaults.resources)
    options = overrule(from_mapping(settings.defaults.options)[0], defaults)
    given, switched_off = from_mapping(submission.spec.options)
    options = overrule(overrule(overrule(options, in_file), given, switched_off), arguments)
    overruled = _overruled(overrule(in_file, given, switched_off), given, submission.spec.resources)
    for name in options.keys() & _REFUSED.keys():
        raise InvalidInput(f"The sbatch option --{name} cannot be used: {_REFUSED[name]}.")
    _check_values(options)
    if resources.sites and options.get("nodelist") == ",".join(resources.sites):
        # Without a count, Slurm takes all the nodes named and not any of them.
        tasks = _count(options, "ntasks")
        options.setdefault("nodes", str(math.ceil(tasks / _count(options, "ntasks-per-node", tasks))))
    options, warnings = clamp(options, settings.limits)
    warnings += overruled
    if (resources.priority or 0) > 0 and options.get("nice") == "0":
        warnings.append(PRIORITY_NOTE)
    if settings.memory_per_cpu:
        options = with_memory_per_cpu(options)
    nothing = (("gpus", "0"), ("nodelist", ""), ("exclude", ""))
    return {
        name: value for name, value in options.items() if name not in _DROPPED and (name, value) not in nothing
    }, warnings


def _overruled(written: Options, given: Options, arguments: Resources) -> list[str]:
    """A warning for each option that the user wrote, in the script or as ``given``, and that an argument changes."""
    warnings = []
    for argument, value in arguments.arguments().items():
        kept = overrule(written, from_resources(Resources.parse({argument: value})))
        warnings += [
            overrides(argument, value, f"{'the option' if name in given else 'the line #SBATCH'} {as_flag(name, text)}")
            for name, text in written.items()
            if name not in kept or _meaning(name, kept[name]) != _meaning(name, text)
        ]
    return warnings


def _meaning(name: str, text: str | None) -> object:
    """Equal for two ways to write one value."""
    try:
        return _PARSERS.get(name, str)(text or "")
    except InvalidInput:
        return text


def _check_values(options: Options) -> None:
    """sbatch would say only "Invalid --mem specification"."""
    for name, value in options.items():
        try:
            _PARSERS.get(name, str)(value or "")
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


def _asks_for_its_path(submission: Submission) -> bool:
    source = submission.source or ""
    return bool(_READS_COMMAND.search(source) and re.search(r"\b(scontrol|squeue)\b", source))


def script_to_link(submission: Submission) -> str:
    """The path of the user's script, if the job's ``Command`` must lead there."""
    return submission.source_name or "" if submission.spec.script and _asks_for_its_path(submission) else ""


def _own_path_warnings(submission: Submission) -> list[str]:
    if not _asks_for_its_path(submission):
        return []
    asks = f"{submission.source_name} seems to ask Slurm for its own path (Command)"
    if script_to_link(submission):
        return [f"{asks}. That leads to it through a link to its folder; realpath gives the path itself"]
    return [f"{asks}. It is uploaded alone, so none of its neighbours are there; send them as inputs"]


def _add_array(options: Options, submission: Submission) -> tuple[int, ...] | None:
    if submission.size is not None:
        if "array" in options:
            raise InvalidInput("--array cannot be used here: these jobs are submitted as an array already.")
        options["array"] = f"0-{submission.size - 1}" + (f"%{submission.max_running}" if submission.max_running else "")
    return parse_array(options["array"] or "")[0] if "array" in options else None


def _add_identity(options: Options, submission: Submission) -> None:
    """A script is named after its file, as by sbatch. The key is in the job's command, and in a comment left free."""
    name = submission.spec.name or posixpath.basename(submission.source_name or "") or submission.name
    options.setdefault("job-name", to_bytes(name)[:_LONGEST_TEXT].decode(errors="ignore"))
    theirs = KEY_PATTERN.sub("", options.get("comment") or "")  # from a script that was copied out of a job directory
    if len(to_bytes(theirs)) > _LONGEST_TEXT:
        raise InvalidInput(f"--comment is longer than the limit of {_LONGEST_TEXT} bytes.")
    options["comment"] = theirs or submission.key


def _export(asked: str | None) -> str:
    """ALL would be the worker's variables. Without it, the job starts from the user's login environment."""
    kept = re.sub(r"^(?:ALL|NONE)(?:,|$)|,ALL$|,ALL(?=,)", "", asked or "", flags=re.IGNORECASE)
    if not asked or "ALL" in asked.upper().split(","):
        return f"{LOCALE},{kept}" if kept else LOCALE
    return kept or "NONE"


def _add_output(options: Options, directory: str, cwd: str, *, is_array: bool) -> str:
    """Set the output options. Returns the redirections for files whose path no pattern can express."""
    for name in options.keys() & {"output", "error", "input"}:
        if (path := options[name]) and "\\" not in path:
            # A job can rename itself, and the queue would then name a file that it does not write to.
            if "\\" not in (job_name := escape_path(options["job-name"] or "")):
                path = re.sub(r"%%|%x", lambda found: found[0].replace("%x", job_name), path)
            # Slurm would expand a % in the working directory too.
            options[name] = posixpath.join(escape_path(cwd), path) if "%" in cwd else path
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


def from_resources(resources: Resources) -> Options:
    values = {
        "cpus-per-task": resources.cpus,
        "mem": resources.memory and f"{resources.memory}M",
        "tmp": resources.disk and f"{resources.disk}M",
        "gpus": resources.arguments().get("gpus"),
        "nodes": resources.nodes,
        "ntasks": resources.ntasks,
        "ntasks-per-node": resources.ntasks_per_node,
        "time": resources.walltime and format_time(resources.walltime),
        "partition": resources.partition,
        "account": resources.account,
        "nice": None if resources.priority is None else max(0, -resources.priority),
        "nodelist": None if resources.sites is None else ",".join(resources.sites),
        "exclude": None if resources.exclude_sites is None else ",".join(resources.exclude_sites),
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def as_resources(options: Options) -> Resources:
    """What each node must have, but with the GPUs of all. With ``ntasks``, Slurm is free to spread those."""
    nodes = _count(options, "nodes")
    is_laid_out = "ntasks-per-node" in options or (options.get("nodes") or "").isdecimal()
    cpus = _cpus_per_node(options) if is_laid_out else _count(options, "cpus-per-task")
    memory = parse_memory(options.get("mem") or "0") or cpus * parse_memory(options.get("mem-per-cpu") or "0")
    counts = {name: _cut_counts(name, options.get(name) or "", 0)[1] for name in ("gres", *_GPU_COUNTS)}
    gpus = max(count * (1 if name == "gpus" else nodes) for name, count in counts.items())
    disk = parse_memory(options.get("tmp") or "0")
    typed = _GPU_TYPE.search(
        ",".join([*filter(_is_gpu, _gres(options)), *(options.get(name) or "" for name in _GPU_COUNTS)])
    )
    asked = Resources(cpus, memory, disk, gpus, nodes, partition=options.get("partition"), gpu_type=typed and typed[1])
    return asked if is_laid_out else replace(asked, ntasks=_count(options, "ntasks"))


def overrule(weaker: Options, stronger: Options, switched_off: Collection[str] = ()) -> Options:
    beaten = {name for setting in _SETTINGS if stronger.keys() & setting for name in setting}
    if any(map(_is_gpu, _gres(stronger))):
        beaten.update(_GPU_COUNTS)
    kept = {name: value for name, value in weaker.items() if name not in beaten and name not in switched_off}
    if "gpus" in beaten and kept.pop("gres", None) and (rest := [each for each in _gres(weaker) if not _is_gpu(each)]):
        kept["gres"] = ",".join(rest)
    return kept | stronger


def clamp(options: Options, limits: Resources) -> tuple[Options, list[str]]:
    """The options within the limits, and a warning for each that was cut."""
    cut = dict(options)
    warnings = []

    def warn(amount: str, asked: str) -> None:
        allowed = format_amount(amount, getattr(limits, amount))
        warnings.append(f"{amount} of {asked} is above the connection's limit; asking for {allowed} instead")

    counts = [
        ("cpus", "cpus-per-task"),
        ("nodes", "nodes"),
        ("ntasks", "ntasks"),
        ("ntasks_per_node", "ntasks-per-node"),
        ("gpus", "gres"),
        *(("gpus", name) for name in _GPU_COUNTS),
    ]
    for amount, name in counts:
        limit, text = getattr(limits, amount), cut.get(name)
        if limit is not None and text:
            cut[name], largest = _cut_counts(name, text, limit)
            if largest > limit:
                warn(amount, str(largest))
    if limits.walltime and (text := cut.get("time")) and (parse_time(text) or timedelta.max) > limits.walltime:
        asked = parse_time(text)
        if asked != parse_time(format_time(limits.walltime)):
            warn("walltime", format_amount("walltime", asked) if asked else "unlimited")
        cut["time"] = format_time(limits.walltime)
    sizes = [("disk", "tmp", 1), ("memory", "mem", 1)]
    sizes += [("memory", "mem-per-cpu", _cpus_per_node(cut)), ("memory", "mem-per-gpu", _gpus(cut))]
    for amount, name, units in sizes:
        limit, text = getattr(limits, amount), cut.get(name)
        if limit and text:
            size = parse_memory(text) * units
            if size > limit or (size == 0 and amount == "memory"):
                warn(amount, format_amount(amount, size) if size else "a whole node")
                cut[name] = f"{max(1, limit // units)}M"
    return cut, warnings


def with_memory_per_cpu(options: Options) -> Options:
    if not (size := parse_memory(options.get("mem") or "0")):
        return options
    return overrule(options, {"mem-per-cpu": f"{math.ceil(size / _cpus_per_node(options))}M"})


def _cpus_per_node(options: Options) -> int:
    spread = math.ceil(_count(options, "ntasks") / _count(options, "nodes"))
    return _count(options, "cpus-per-task") * _count(options, "ntasks-per-node", spread)


def _count(options: Options, name: str, default: int = 1) -> int:
    match = re.match(r"\d+", options.get(name) or "")
    return (int(match[0]) if match else 0) or default


def _gres(options: Options) -> list[str]:
    return (options.get("gres") or "").split(",")


def _is_gpu(gres: str) -> bool:
    return gres.removeprefix("gres/").partition(":")[0] == "gpu"


def _gpus(options: Options) -> int:
    return max(1, *(_cut_counts(name, options.get(name) or "", 0)[1] for name in ("gres", *_GPU_COUNTS)))


def _cut_counts(name: str, text: str, limit: int) -> tuple[str, int]:
    """Cut each count in ``4``, ``2-8``, ``a100:4`` or ``gpu:4,nic:1``; also give the largest as it was."""
    count = re.compile(r"\d+" if name == "nodes" else r"(?:^|(?<=:))\d+$")
    parts, largest = text.split(","), 0
    for position, part in enumerate(parts):
        if name != "gres" or _is_gpu(part):
            largest = max([largest, *map(int, count.findall(part))])
            parts[position] = count.sub(lambda match: str(min(int(match[0]), limit)), part)
    return ",".join(parts), largest
