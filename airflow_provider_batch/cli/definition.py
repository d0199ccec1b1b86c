"""The commands and their arguments. Every ``airflow`` command loads this, so it imports none of their code."""

from __future__ import annotations

from airflow_provider_batch._airflow.compat_server import (
    ARG_OUTPUT,
    ActionCommand,
    Arg,
    GroupCommand,
    lazy_load_command,
    positive_int,
)
from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID


def _flag(name: str, text: str) -> Arg:
    return Arg((name,), action="store_true", help=text)


def _option(name: str, metavar: str, text: str, default: str | None = None) -> Arg:
    return Arg((name,), metavar=metavar, default=default, help=f"{text} (default: {default})" if default else text)


_CONN_ID = _option("--conn-id", "ID", "The connection", LOCAL_CONN_ID)
_FILTERS = (
    _option("--dag-id", "ID", "The jobs of this DAG"),
    _option("--run-id", "ID", "The jobs of this DAG run"),
    _option("--task-id", "ID", "The jobs of this task"),
)
_SELECTION = (Arg(("job_ids",), nargs="*", metavar="JOB", help="Job ids, in place of filters"), *_FILTERS, ARG_OUTPUT)
_CHECK = (_option("--timeout", "TIME", "Cancel the test job after this long", "3m"), ARG_OUTPUT)
_LOGS = (
    Arg(("job_id",), metavar="JOB", help="A job id"),
    Arg(("--tail",), type=positive_int(allow_zero=True), metavar="N", help="Only the last N lines of each file"),
    _flag("--follow", "Go on until the job has ended"),
)
_RESUBMIT = (
    _option("--memory", "SIZE", "Such as 16G"),
    _option("--cpus", "N", "CPUs for each task of the job"),
    _option("--gpus", "[TYPE:]N", "Such as 2 or a100:2"),
    _option("--ntasks", "N", "Tasks, which are MPI's ranks"),
    _option("--ntasks-per-node", "N", "How many of those go on each node"),
    _option("--walltime", "TIME", "Such as 90m"),
    _option("--priority", "N", "Higher runs sooner among this user's jobs"),
    _option("--sites", "A,B", "Nodes or sites on which the job may run"),
    _option("--exclude-sites", "A,B", "Nodes or sites on which it may not"),
    _option("--dag-nodes", "A,B", "Only these nodes of a DAGMan run"),
    _flag("--failed", "Of the jobs that the filters name, the failed ones"),
)
_REAP = (_flag("--cancel", "Cancel them"), _option("--older-than", "AGE", "Spare younger jobs", "10m"), ARG_OUTPUT)
_RUN = (
    Arg(("file",), metavar="FILE", help="An sbatch script or a submit file on this machine"),
    Arg(("words",), nargs="*", metavar="ARG", help="A script's arguments, or name=value macros. Put -- before dashes"),
    Arg(("--kind",), choices=("script", "submit-file"), help="What FILE is (default: told by its content)"),
    _option("--cwd", "DIR", "Where to run (default: here, or on another host the job's own directory)"),
    _option("--scratch", "DIR", "Keep a local submit file's scratch directory here; it must be new or empty"),
    _flag("--dry-run", "Print what would be submitted, and change nothing"),
)
_CLEAN = (
    Arg(("--older-than",), required=True, metavar="AGE", help="Time since the last change, such as 30d"),
    _flag("--dry-run", "Only list them"),
    ARG_OUTPUT,
)
_USAGE = (
    _FILTERS[0],
    _option("--since", "AGE", "Jobs that ended within this time", "30d"),
    Arg(("--by",), choices=("dag", "task", "day"), default="task", help="What each row is (default: task)"),
    ARG_OUTPUT,
)


def _command(name: str, module: str, text: str, *args: Arg) -> ActionCommand:
    function = lazy_load_command(f"airflow_provider_batch.cli.{module}.{name.replace('-', '_')}")
    return ActionCommand(name, text, function, (_CONN_ID, *args))


def get_cli_commands() -> list[GroupCommand]:
    commands = [
        _command("check", "_check", "Try a connection step by step, up to a tiny real job", *_CHECK),
        _command("jobs", "_jobs", "List this deployment's unfinished jobs", *_FILTERS, ARG_OUTPUT),
        _command("logs", "_logs", "Print a job's stdout and stderr", *_LOGS),
        _command("cancel", "_jobs", "Cancel jobs", *_SELECTION),
        _command("hold", "_jobs", "Hold jobs", *_SELECTION),
        _command("release", "_jobs", "Release held jobs", *_SELECTION),
        _command("resubmit", "_jobs", "Edit and release held jobs, or rerun finished ones", *_SELECTION, *_RESUBMIT),
        _command("renew-proxy", "_jobs", "Give jobs a fresh X.509 proxy", *_SELECTION),
        _command("reap", "_leftovers", "List or cancel this deployment's jobs that no task wants", *_REAP),
        _command("run", "_run", "Run an sbatch script or a submit file, and wait for it", *_RUN),
        _command("clean", "_leftovers", "Remove old jobs, trees, environments and reuse entries", *_CLEAN),
        _command("usage", "_usage", "Sum up what ended jobs have used, and suggest requests", *_USAGE),
    ]
    return [GroupCommand("batch", "See and steer batch jobs", commands)]
