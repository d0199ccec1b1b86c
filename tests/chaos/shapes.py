"""A planned job as a line of the DAG: by itself, in a function, or in an array or a tree, perhaps in pilots."""

import json
import shlex

from tests.chaos.plan import IN_PILOTS, OTHER_PARTS

SHARED = {"exit_codes": {3: "fail", 99: "skip"}}
PREAMBLE = """\
@task.batch
    def function(command):
        import json, os, subprocess, sys
        if code := subprocess.run(command).returncode:
            sys.exit(code)
        with open(os.environ["BATCH_RESULT"]) as result:
            return json.load(result)"""


def ledger_path(directory, job, part="main"):
    return directory / f"{job.number}.{part}.ledger"


def command_of(directory, job, part="main"):
    blocks = "Gate" if job.fault == "pilot_frozen" else job.blocks
    main = [job.seconds, job.exit_code, blocks, job.fault == "late_files", job.is_chain, job.is_in_pilots]
    behaviour = main if part == "main" else [1, 0]
    return ["bash", *map(str, (directory / "job.sh", ledger_path(directory, job, part), *behaviour))]


def task_of(directory, job, conn_id):
    """The id of the task that stands for it, and the code. The main job's result is, or leads, that task's."""
    name, arguments = (
        f"{job.shape}_{job.number}",
        {"conn_id": conn_id, "retries": 3, "checkpoint": job.is_chain, **SHARED},
    )
    commands = {part: shlex.join(command_of(directory, job, part)) for part in ("main", *OTHER_PARTS[job.shape])}
    if job.shape == "function":
        return name, f"function.override(task_id={name!r}, **{arguments!r})({command_of(directory, job)!r})"
    arguments |= {"pilots": {"slots": 2}} if job.is_in_pilots else {}
    if IN_PILOTS.get(job.shape, job.shape) == "array":
        arguments |= {"command": 'eval "$BATCH_ITEM"', "items": list(commands.values())}
        return name, f"BatchArrayOperator(task_id={name!r}, **{arguments!r})"
    lines = [{"child": {"command": commands[part]}} for part in ("main", "sibling")]
    lines.append({"follow_on": {"command": f'{commands["follow-on"]} && cp "$BATCH_CHILD_RESULTS" "$BATCH_RESULT"'}})
    root = f"""{commands["root"]} && printf '%s\\n' {shlex.join(map(json.dumps, lines))} >"$BATCH_SPAWN" """
    return f"{name}.finish", f"JobTree({name!r}, command={root!r}, waves=0, node_retries=3, **{arguments!r})"
