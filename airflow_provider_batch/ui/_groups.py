"""Nodes that have failed alike, or that wait for the same reason."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_provider_batch._model.status import Cause
from airflow_provider_batch._model.text import as_on_a_terminal
from airflow_provider_batch._tree.nodes import Failure, Node
from airflow_provider_batch.ui._node_states import Seen

_MOST_SHOWN = 12
_LONGEST_MESSAGE = 600
_WAITING = ("held", "queued", "submitted", "waiting")
_PATHS = re.compile(r" (?:Its files are in|Nothing is in stderr|stderr \().*", re.DOTALL)
_STDERR = re.compile(r" stderr \(.*?\):\s")
_JOB = re.compile(r"^(?:\w+ ){1,3}job \d\S* ")
_OF_A_JOB = re.compile(_JOB.pattern + r"[^:]*(?:: (.*))?", re.DOTALL)
_EXIT_CODE = re.compile(r"failed with (exit code \d+)|(killed by \w+)")
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|(?<!\S)\S*[\d/]\S*""")
_CAUSES: dict[str | None, str] = {
    Cause.WALLTIME: "out of time",
    Cause.LAUNCH: "could not start",
    Cause.REMOVED: "cancelled",
    Cause.HELD_TIMEOUT: "held too long",
    Cause.QUEUE_TIMEOUT: "queued too long",
    None: "failed",
}


def headline(message: str) -> str:
    """A failure's message without its paths, and with only the last line of stderr."""
    return " ".join(filter(None, _parts(message)))


def _parts(message: str) -> tuple[str, str]:
    stderr = "".join(_STDERR.split(message, maxsplit=1)[1:]).strip()
    return _PATHS.sub("", message), "".join(as_on_a_terminal(stderr.rpartition("\n")[2]))


def cause_and_message(failure: Failure) -> tuple[str, str]:
    """Without the job, its node and its times, which differ even where the failures do not."""
    first, stderr = _parts(failure.message)
    how, of_a_job = _EXIT_CODE.search(first), _OF_A_JOB.fullmatch(first) if failure.cause else None
    cause = how[1] or how[2] if how else _CAUSES.get(failure.cause) or str(failure.cause).replace("_", " ")
    return cause, stderr or ((of_a_job[1] or "") if of_a_job else _JOB.sub("Its job ", first))


@dataclass
class Group:
    """``message`` is that of its first node. With ``varies``, others differ in their numbers, paths or names."""

    state: str
    cause: str
    message: str
    varies: bool = False
    nodes: list[int] = field(default_factory=list)


class Groups:
    """The largest first. ``before`` lends what it has worked out of each failure."""

    def __init__(self, nodes: Sequence[Node], seen: Sequence[Seen], before: Groups | None) -> None:
        known = before._failures if before else {}
        self._failures: dict[Failure, tuple[str, str, str]] = {}
        groups: dict[tuple[str, str, str], Group] = {}
        for node, (state, reason) in zip(nodes, seen, strict=True):
            if state == "failed" and (failure := node.failure):
                told = self._failures.get(failure) or known.get(failure) or _with_pattern(*cause_and_message(failure))
                cause, message, pattern = self._failures[failure] = told
            elif state in _WAITING:
                cause, message, pattern = state, reason, reason
            else:
                continue
            if (group := groups.get((state, cause, pattern))) is None:
                group = groups[state, cause, pattern] = Group(state, cause, message)
            group.varies |= message != group.message
            group.nodes.append(node.id)
        self._groups = sorted(groups.values(), key=lambda group: -len(group.nodes))

    def like(self, node_id: int) -> list[int]:
        return next((group.nodes for group in self._groups if node_id in group.nodes), [])

    def failures(self, mask_for: Callable[[int], Callable[[str], str]]) -> dict[str, Any]:
        return _shown([group for group in self._groups if group.state == "failed"], mask_for)

    def waits(self, mask_for: Callable[[int], Callable[[str], str]]) -> dict[str, Any]:
        return _shown([group for group in self._groups if group.state != "failed"], mask_for)


def _with_pattern(cause: str, message: str) -> tuple[str, str, str]:
    return cause, message, _PARTICULARS.sub("*", message[:_LONGEST_MESSAGE])


def _shown(groups: Sequence[Group], mask_for: Callable[[int], Callable[[str], str]]) -> dict[str, Any]:
    def described(group: Group) -> dict[str, Any]:
        first = group.nodes[0]
        message = mask_for(first)(group.message)[:_LONGEST_MESSAGE]
        told = {"state": group.state, "cause": group.cause, "varies": group.varies}
        return told | {"message": message, "count": len(group.nodes), "first": first}

    return {
        "groups": [described(group) for group in groups[:_MOST_SHOWN]],
        "others": sum(len(group.nodes) for group in groups[_MOST_SHOWN:]),
    }
