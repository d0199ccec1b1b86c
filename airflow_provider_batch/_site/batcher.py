"""Many callers, one round trip."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, Generic, TypeVar

from airflow_provider_batch._model.errors import Outage

Request = TypeVar("Request")
Answer = TypeVar("Answer")

# Long enough for the callers that one status query wakes to arrive together.
_GATHER_SECONDS = 0.01


def shared_task(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task that serves many. In its starter's context, its log lines would land in that one task's log."""
    return contextvars.Context().run(asyncio.create_task, work)


class Batcher(Generic[Request, Answer]):
    """Serves all requests that arrive together, or while an earlier batch is under way, with one call."""

    def __init__(self, serve: Callable[[list[Request]], Awaitable[Sequence[Answer]]]) -> None:
        self._serve = serve
        self._waiting: list[tuple[Sequence[Request], asyncio.Future[list[Answer]]]] = []
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        if not requests:
            return []
        future: asyncio.Future[list[Answer]] = asyncio.get_running_loop().create_future()
        self._waiting.append((requests, future))
        if self._task is None or self._task.done():
            self._task = shared_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)
            batch, self._waiting = self._waiting, []
            failure: Exception | None = None
            try:
                asked = [request for requests, _ in batch for request in requests]
                answers = iter(one_each(await self._serve(asked), len(asked)))
            except Exception as error:
                failure = error
            for number, (requests, future) in enumerate(batch, 1):
                own = [] if failure else [next(answers) for _ in requests]
                if future.cancelled():
                    continue
                if failure:
                    future.set_exception(failure)
                else:
                    future.set_result(own)
                await let_others_run(number)


def one_each(answers: Sequence[Answer], asked: int) -> Sequence[Answer]:
    """With any other number, nobody can tell which answer is whose."""
    if len(answers) != asked:
        raise Outage(f"The site gave {len(answers)} answers where {asked} were asked for")
    return answers


async def all_or_none(works: Iterable[Awaitable[Answer]]) -> list[Answer]:
    """Like ``asyncio.gather``, but one failure ends the others too."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def let_others_run(count: int, every: int = 50) -> None:
    """Call in a long loop, or in one that wakes many tasks, so that the event loop keeps turning."""
    if count % every == 0:
        await asyncio.sleep(0)
