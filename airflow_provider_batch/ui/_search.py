"""Finding nodes among very many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from airflow_provider_batch._site.control import submission_id
from airflow_provider_batch._tree.nodes import Node
from airflow_provider_batch.ui._labels import full_text
from airflow_provider_batch.ui._masking import Mask

_LONGEST_NUMBER = 9


@dataclass(frozen=True)
class Search:
    """
    :param find: a number, a job id, a state, or part of a value
    :param like: a node, for all that have failed or wait as it does
    :param pilot: its number, for the nodes that it ran
    :param start: how many of those found to pass over
    """

    find: str = ""
    in_state: str = ""
    like: int | None = None
    pilot: int | None = None
    slowest: bool = False
    start: int | None = None


class Texts:
    """The nodes' texts with secrets hidden, or a search would tell them letter by letter. A text never changes."""

    def __init__(self) -> None:
        self._raw: list[str] = []

    def masked(self, nodes: Sequence[Node], shared: Mask, mask_for: Callable[[int], Mask]) -> list[str]:
        raw = self._raw
        raw = self._raw = raw + [full_text(node.work).replace("\0", " ") for node in nodes[len(raw) :]]
        texts = shared("\0".join(raw[: len(nodes)])).split("\0")  # one call for each would take seconds
        for node in nodes:
            if "env" in node.work:
                texts[node.id] = mask_for(node.id)(raw[node.id])
        return texts


def matching(
    find: str, among: Iterable[int], nodes: Sequence[Node], states: Sequence[str], texts: Sequence[str], first: int
) -> list[int]:
    """The node with that number, then those with that job id, then the rest. Node ``first`` has the number 0."""
    digits, word = find.removeprefix("#"), find.lower()
    is_number = digits.isascii() and digits.isdigit() and len(digits) <= _LONGEST_NUMBER
    ids = list(among)
    found = [int(digits) + first] if is_number and int(digits) + first in ids else []
    if is_number and find != digits:
        return found
    if find[0].isdigit():
        found += [each for each in ids if _has_had(nodes[each], find)]
    found += [each for each in ids if word == states[each] or word in texts[each].lower()]
    return list(dict.fromkeys(found))


def _has_had(node: Node, job_id: str) -> bool:
    if not (node.failed_jobs or node.member.startswith(job_id)):
        return False
    return any(job_id in (each, submission_id(each)) for each in (node.member, *(j.member for j in node.failed_jobs)))
