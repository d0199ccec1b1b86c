"""What all commands share: how they fail, and how they print."""

from __future__ import annotations

import functools
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from airflow_provider_batch._airflow.compat_server import (
    AirflowConsole,
    redirect_stdout_log_handlers_to_stderr,
    stored_connections,
)
from airflow_provider_batch._model.errors import BatchError, InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.units import parse_duration

_INTERRUPTED = 130


def command(function: Callable[[Namespace], bool]) -> Callable[[Namespace], None]:
    """The function returns whether all went well. An error becomes one line."""

    @functools.wraps(function)
    def run(args: Namespace) -> None:
        redirect_stdout_log_handlers_to_stderr()
        try:
            with stored_connections():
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


def one_line(error: object) -> str:
    return " ".join(str(error).split())


def parse_age(text: str, flag: str) -> timedelta:
    if text.strip().replace(".", "").isdigit():  # whoever writes 30 hardly means seconds
        raise InvalidInput(f"{flag} {text} has no unit. Write it like '{text}m' or '{text}d'.")
    return parse_duration(text, flag)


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
