"""Lists what users can rely on, by public names alone. As a program, it prints that for the package on its path."""

import dataclasses
import enum
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from tests.released.release import PROJECT

PACKAGE = "airflow_provider_batch"
# Airflow calls these. A trigger's other methods take private types.
TRIGGER_METHODS = ("serialize", "run", "on_kill")
# A value for each extra that needs no other.
EXTRAS = {
    "deployment": "prod",
    "client": "cli",
    "login_setup": "true",
    "job_url": "https://portal.example.org/{job_id}",
    "container_command": "apptainer exec",
    "key_file": "/keys/id",
    "private_key": "key",
    "known_hosts": "/keys/known_hosts",
    "ssh_options": "ProxyJump=gateway",
    "poll_interval": 2,
    "submit_retry_intervals": "5, 30",
    "max_starts": 3,
    "log_limit": "2M",
    "defaults": {"account": "lab", "options": {"qos": "long"}},
    "limits": {"memory": "64G"},
    "slots": 2,
    "memory_per_cpu": True,
    "rest_url": "https://slurm.example.org:6820",
    "token": "token",
    "token_command": "true",
    "pool": "pool.example.org",
    "schedd": "schedd.example.org",
    "file_transfer": True,
    "spool": False,
    "site_attribute": "Site",
}


def surface_of(directory):
    """Of the package in this directory, from a process and an Airflow home of its own."""
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "PYTHONPATH": str(PROJECT), "AIRFLOW_HOME": home}
        command = [sys.executable, "-m", "tests.released.surface", f"{home}/surface.json"]
        subprocess.run(command, cwd=directory, env=env, check=True, timeout=300)
        return json.loads(Path(command[-1]).read_text())


def breaks(released, today):
    """What a user of the release would miss."""
    found = []
    for section, entries in released.items():
        for name, old in entries.items():
            if (new := today[section].get(name)) is None:
                lost = ["it is gone"]
            elif section == "signatures":
                lost = _broken_calls(old, new)
            else:
                lost = [f"{each} is gone" for each in old if each not in new]
            found += [f"{section}: {name}: {what}" for what in lost]
    return found


def _broken_calls(old, new):
    """A signature is a list such as ``["jobs", "*", "timeout=None"]``."""

    def names(parameters):
        return [each.partition("=")[0] for each in parameters]

    positional = names(old[: old.index("*")])
    lost = [] if names(new)[: len(positional)] == positional else ["its positional arguments have moved"]
    lost += [f"{each} is gone" for each in old if each not in (*new, *names(new))]
    return lost + [f"{each} is now required" for each in new if "=" not in each and each[0] != "*" and each not in old]


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith(PACKAGE)


def _signature(*functions):
    """Of the first function, with the keywords that it passes on to the others."""
    positional, keywords = {}, {}
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        for each in parameters:
            is_positional = function is functions[0] and each.kind < each.KEYWORD_ONLY
            name = {each.VAR_POSITIONAL: "*args", each.VAR_KEYWORD: "**kwargs"}.get(each.kind, each.name)
            default = "record" if dataclasses.is_dataclass(each.default) else repr(each.default)
            if name != "self" and name not in (*positional, *keywords):
                text = name if each.default is each.empty else f"{name}={default}"
                (positional if is_positional else keywords)[name] = text
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return [*positional.values(), "*", *keywords.values()]


def _public_modules():
    root = Path(import_module(PACKAGE).__file__).parent
    for path in sorted(root.rglob("*.py")):
        parts = [part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            yield import_module(".".join([PACKAGE, *parts]))


def _python_interface():
    found = {"modules": {}, "classes": {}, "bases": {}, "signatures": {}, "template fields": {}}
    things = {}
    for module in _public_modules():
        own = [name for name, each in vars(module).items() if callable(each) and inspect.getmodule(each) is module]
        names = sorted(name for name in getattr(module, "__all__", own) if not name.startswith("_"))
        found["modules"][module.__name__] = names
        things |= {name: getattr(module, name) for name in names}
    for name, thing in sorted(things.items()):
        if not inspect.isclass(thing):
            found["signatures"][name] = _signature(thing)
            continue
        ours = [vars(base) for base in thing.__mro__ if _is_ours(base)]
        inherited = {member for base in thing.__mro__ if not _is_ours(base) for member in vars(base)}
        members = sorted({member for each in ours for member in each if not member.startswith("_")} - inherited)
        if name.endswith("Trigger"):
            members = TRIGGER_METHODS
        if issubclass(thing, enum.Enum):
            found["classes"][name] = [f"{each.name}={each.value}" for each in thing]
            continue
        found["classes"][name] = members
        found["bases"][name] = [
            base.__name__ for base in thing.__mro__[1:-1] if base in things.values() or base.__module__ == "builtins"
        ]
        if constructors := [each["__init__"] for each in ours if "__init__" in each]:
            found["signatures"][name] = _signature(*constructors)
        for member in members:
            if inspect.isroutine(method := getattr(thing, member)) and _is_ours(method):
                found["signatures"][f"{name}.{member}"] = _signature(method)
        if hasattr(thing, "template_fields"):
            found["template fields"][name] = sorted(thing.template_fields)
    return found


def _commands():
    from airflow_provider_batch.cli.definition import get_cli_commands

    def described(arg):
        kept = ("default", "action", "nargs", "required")
        yield from (
            f"{flag} { ({name: arg.kwargs[name] for name in kept if name in arg.kwargs}) }" for flag in arg.flags
        )
        yield from (f"{arg.flags[-1]} {choice}" for choice in arg.kwargs.get("choices", ()))

    return {
        f"{group.name} {command.name}": [line for arg in command.args for line in described(arg)]
        for group in get_cli_commands()
        for command in group.subcommands
    }


def _routes():
    from airflow_provider_batch.ui.plugin import BatchPlugin
    from tests.released.private import view_app

    [mounted] = BatchPlugin.fastapi_apps
    routes = {
        f"{method.upper()} {mounted['url_prefix']}{path}": [
            f"{each['in']} {each['name']} {choice}".strip()
            for each in operation.get("parameters", ())
            for choice in each["schema"].get("enum", [""])
        ]
        for path, methods in view_app().openapi()["paths"].items()
        for method, operation in methods.items()
    }
    return routes | {view["url_route"]: [view["destination"], view["href"]] for view in BatchPlugin.external_views}


def _provider():
    from airflow_provider_batch import BatchJobOperator
    from airflow_provider_batch.get_provider_info import get_provider_info

    info = get_provider_info()
    return {
        "cli": info["cli"],
        "extra-links": info["extra-links"],
        "links": [f"{link.name}: {link.xcom_key}" for link in BatchJobOperator.operator_extra_links],
        "task-decorators": [f"{each['name']}: {each['class-name']}" for each in info["task-decorators"]],
        **{
            f"connection type {each['connection-type']}": [each["hook-class-name"], *sorted(each["conn-fields"])]
            for each in info["connection-types"]
        },
    }


def _hook(conn_type, **extra):
    from airflow_provider_batch import BatchHook

    conn_id = f"c{os.urandom(6).hex()}"
    extra["work_dir"] = f"{os.environ['AIRFLOW_HOME']}/work"
    os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = json.dumps({"conn_type": conn_type, "extra": extra})
    return BatchHook(conn_id)


def _accepted_extras():
    """Asking about no jobs checks the connection, and contacts nothing."""
    from airflow_provider_batch import InvalidInput

    accepted = {conn_type: [] for conn_type in ("slurm", "htcondor", "batch_local")}
    for conn_type, names in accepted.items():
        for name, value in EXTRAS.items():
            with suppress(InvalidInput):
                _hook(conn_type, **{name: value}).status([])
                names.append(name)
    return accepted


def _tree_tasks():
    from airflow.sdk import DAG

    from airflow_provider_batch import JobTree

    with DAG("surface") as dag:
        JobTree("tree", command="true")
    return {task.task_id: sorted(task.downstream_task_ids) for task in dag.tasks}


def _metrics():
    """Those sent for a job that succeeds, one that fails, and a site that does not answer."""
    from airflow.sdk.observability import stats

    from airflow_provider_batch import JobSpec

    sent = {}

    def sink(kind):
        return lambda stat, *_, tags=(), **__: sent.update({stat: [kind, *sorted(tags)]})

    with patch.object(stats, "incr", sink("counter")), patch.object(stats, "timing", sink("timer")):
        hook = _hook("batch_local", poll_interval=0.1)
        hook.wait([hook.submit(JobSpec(command=command)) for command in ("true", "false")], timeout=120)
        for seconds in (1, 2, 4, 8):
            if "batch.poll_errors" not in sent:
                with suppress(TimeoutError):
                    _hook("slurm", login_setup="exit 1").wait(["1"], timeout=seconds)
    return {name: sent[name] for name in sorted(sent) if name.startswith("batch.")}


def _variables():
    """As the source names them."""
    root = Path(import_module(PACKAGE).__file__).parent
    texts = [path.read_text() for pattern in ("*.py", "*.sh") for path in root.rglob(pattern)]
    return {"in jobs": sorted({name for text in texts for name in re.findall(r"\bBATCH_[A-Z_]+", text)})}


def _local_supervisor():
    """A supervisor that was started before an upgrade imports these afterwards."""
    local = f"{PACKAGE}._schedulers.local"
    supervisor, scratch = import_module(f"{local}.supervisor"), import_module(f"{local}.scratch")
    entries = (supervisor.main, supervisor.Supervisor, scratch.run_in_scratch)
    return {f"{each.__module__}.{each.__name__}": _signature(each) for each in entries}


def _surface():
    found = _python_interface()
    found["signatures"] |= _local_supervisor()
    return found | {
        "commands": _commands(),
        "routes": _routes(),
        "provider": _provider(),
        "accepted extras": _accepted_extras(),
        "tree tasks": _tree_tasks(),
        "metrics": _metrics(),
        "variables": _variables(),
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_surface()))
