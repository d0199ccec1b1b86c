"""One call for each cluster, schedd or queue that a list of handles names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from operator import attrgetter
from typing import TypeVar

from airflow_provider_batch._model.handle import JobHandle

Answer = TypeVar("Answer")


async def per_group(
    handles: Sequence[JobHandle],
    call: Callable[[str | None, Sequence[JobHandle]], Awaitable[Sequence[Answer]]],
    group_of: Callable[[JobHandle], str | None] = attrgetter("cluster"),
) -> list[Answer]:
    """``call`` gets a group and its handles, and answers for each. The answers are in the order of ``handles``."""
    positions = defaultdict(list)
    for position, handle in enumerate(handles):
        positions[group_of(handle)].append(position)
    answers: dict[int, Answer] = {}
    for group, own in positions.items():
        answers.update(zip(own, await call(group, [handles[position] for position in own]), strict=True))
    return [answers[position] for position in range(len(handles))]
