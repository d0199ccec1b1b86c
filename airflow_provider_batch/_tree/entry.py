"""What a task remembers of its tree or array, in Airflow's task state store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_provider_batch._model.codec import check_version, decode, encode, reading

VERSION = 1
STORE_KEY = "batch_tree"


@dataclass(frozen=True)
class TreeEntry:
    """
    :param directory: the journal's
    :param node: for a wave's row. The store goes by map index, so the entry may be that of another node.
    :param position: the journal's, when this try began
    :param offered: for ``finish``, the journal that ``start`` named. A changed spec makes it begin its own.
    :param is_done: the task has seen it succeed
    """

    conn_id: str
    directory: str
    try_number: int
    max_tries: int
    fingerprint: str | None = None
    node: int | None = None
    position: int = 0
    offered: str | None = None
    is_done: bool = False
    retries: int | None = None
    clear_number: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **encode(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TreeEntry:
        check_version(stored, VERSION, "a state-store entry")
        with reading(f"The entry {STORE_KEY!r} in the task's state store"):
            return decode(cls, stored)
