"""What all commands share: how they fail, and how they print."""

from __future__ import annotations

import functools
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from airflow.cli.simple_table import AirflowConsole
from airflow.cli.utils import redirect_stdout_log_handlers_to_stderr
from sqlalchemy.exc import SQLAlchemyError

from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.units import parse_duration

_PROCESS_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"
_INTERRUPTED = 130


def command(function: Callable[[Namespace], bool]) -> Callable[[Namespace], None]:
    """The function returns whether all went well. An error becomes one line."""

    @functools.wraps(function)
    def run(args: Namespace) -> None:
        redirect_stdout_log_handlers_to_stderr()
        try:
            with _stored_connections():
                went_well = function(args)
        except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise SystemExit(1) from None
        except (BatchError, OSError) as error:
            raise SystemExit(f"Error: {one_line(error)}") from None
        except SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise SystemExit(f"Error: Airflow's database cannot be read: {cause}. Run this where it can.") from None
        except Exception as error:
            logging.getLogger(__name__).debug("The command failed", exc_info=True)
            hint = "AIRFLOW__LOGGING__LOGGING_LEVEL=DEBUG shows where."
            raise SystemExit(f"Error: unexpected {type(error).__name__}: {one_line(error)}. {hint}") from None
        except KeyboardInterrupt:
            raise SystemExit(_INTERRUPTED) from None
        if not went_well:
            raise SystemExit(1)

    return run


@contextmanager
def _stored_connections() -> Iterator[None]:
    """Airflow's SDK looks for connections in the database only in a process that is marked as a server."""
    if _PROCESS_CONTEXT in os.environ:
        yield
        return
    os.environ[_PROCESS_CONTEXT] = "server"
    try:
        yield
    finally:
        del os.environ[_PROCESS_CONTEXT]


def parse_age(text: str) -> timedelta:
    if text.strip().replace(".", "").isdigit():  # whoever writes 30 hardly means seconds
        raise InvalidInput(f"--older-than {text} has no unit. Write it like '{text}m' or '{text}d'.")
    return parse_duration(text, "--older-than")


def filters_of(args: Namespace) -> dict[str, str]:
    filters = {name: value for name in ("dag_id", "run_id", "task_id") if (value := getattr(args, name)) is not None}
    if blank := [name for name, value in filters.items() if not value]:  # an unset shell variable must not mean "all"
        raise InvalidInput(f"--{blank[0].replace('_', '-')} is empty.")
    return filters


def one_line(error: object) -> str:
    return " ".join(str(error).split())


def print_rows(rows: Sequence[Mapping[str, Any]], output: str) -> None:
    AirflowConsole(markup=False, emoji=False).print_as([dict(row) for row in rows], output)


def note(text: str) -> None:
    """For people, so it stays out of a listing that a program reads."""
    print(text, file=sys.stderr, flush=True)


def owner_columns(owner: Owner | None) -> dict[str, Any]:
    owner = owner or Owner()
    index = owner.map_index if owner.map_index >= 0 else ""
    return {"dag_id": owner.dag_id, "run_id": owner.run_id, "task_id": owner.task_id, "map_index": index}


class Commentary:
    """The core's ``Log``, on stderr."""

    def info(self, message: str, /, *args: Any) -> None:
        note(message % args)

    def warning(self, message: str, /, *args: Any) -> None:
        note(message % args)
