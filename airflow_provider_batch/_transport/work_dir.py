"""The variables in a connection's ``work_dir``."""

from __future__ import annotations

import re

from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.text import to_text
from airflow_provider_batch._transport.base import Transport
from airflow_provider_batch._transport.files import script_argv

_VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
# Arguments: work_dir, and names. Prints their values, and whether work_dir exists as it is written.
_VALUES = r"""
for batch_name in "${@:2}"; do printf '%s\0' "${!batch_name}"; done
[ ! -d "${1/#\~/$HOME}" ] || printf exists
"""


async def expand_work_dir(transport: Transport, settings: Settings) -> str:
    """With the values that ``$NAME`` and ``${NAME}`` have in the account's login. Other text stays as it is."""
    path = settings.work_dir
    if not (names := [bare or braced for bare, braced in _VARIABLE.findall(path)]):
        return path
    answer = await transport.run(script_argv(_VALUES, path, *names))
    if answer.returncode:
        raise Outage(f"Could not read variables on {transport.host}: {answer.err}")
    *found, exists = to_text(answer.stdout).split("\0")
    values, what = dict(zip(names, found, strict=True)), f"Connection {settings.conn_id!r}: work_dir {path}"
    if unset := [name for name in names if not values[name]]:
        if exists:
            return path
        raise InvalidInput(f"{what} has ${unset[0]}, which a login on {transport.host} does not set.")
    expanded = _VARIABLE.sub(lambda variable: values[variable[1] or variable[2]], path)
    if not re.fullmatch(r"[~/][^\x00-\x1f]*", expanded):
        raise InvalidInput(f"{what} is {expanded!r} on {transport.host}, and must start with / or ~/.")
    return expanded
