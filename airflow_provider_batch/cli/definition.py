"""The commands and their arguments. Every ``airflow`` command loads this, so it imports none of their code."""

from __future__ import annotations

from airflow.cli.cli_config import ARG_OUTPUT, ActionCommand, Arg, CLICommand, GroupCommand, lazy_load_command

from airflow_provider_batch._airflow.defaults import LOCAL_CONN_ID

_CONN_ID = Arg(("--conn-id",), default=LOCAL_CONN_ID, help=f"The connection (default: {LOCAL_CONN_ID})")


def _flag(name: str, text: str) -> Arg:
    return Arg((name,), action="store_true", help=text)


def _command(name: str, module: str, text: str, *args: Arg) -> ActionCommand:
    function = lazy_load_command(f"airflow_provider_batch.cli.{module}.{name.replace('-', '_')}")
    return ActionCommand(name, text, function, (_CONN_ID, *args))


def get_cli_commands() -> list[CLICommand]:
    commands = [
        _command(
            "reap",
            "_reap",
            "List or cancel this deployment's jobs that no task wants",
            _flag("--cancel", "Cancel them"),
            Arg(("--older-than",), default="10m", metavar="AGE", help="Spare younger jobs (default: 10m)"),
            ARG_OUTPUT,
        ),
    ]
    return [GroupCommand("batch", "See and steer HTCondor and Slurm jobs", commands)]
