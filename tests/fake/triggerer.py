"""Airflow's triggerer, after ``TriggerRunner.run_trigger``: one process and one event loop for all triggers."""

import asyncio
import contextlib
import pkgutil
import traceback

from airflow.sdk.serde import deserialize

from tests.fake.clock import Process

_BY_USER = "the user acted on the task"
_ON_KILL_SECONDS = 30


class Triggerer:
    """After its death another one starts, ``downtime`` seconds later, and takes up all deferred tasks."""

    def __init__(self, clock):
        self._clock = clock
        self.downtime = 30
        self._wanted = {}
        self._start()

    def kill(self):
        self._process.kill()

    def runs(self, ti):
        return not self._process.is_killed and ti in self._tasks

    def add(self, ti):
        self._wanted[ti] = None
        self._tell(self._begin, ti)

    def drop(self, ti):
        """Its task is no longer deferred."""
        if self._wanted.pop(ti, False) is None:
            self._tell(lambda: ti in self._tasks and self._tasks.pop(ti).cancel(_BY_USER))

    def _start(self):
        self._loop, self._tasks = None, {}
        self._process = Process(self._clock, "triggerer", lambda: asyncio.run(self._serve()), self._after_death)

    def _after_death(self, process):
        if not process.is_killed:
            process.answer.result()
        self._clock.after(self.downtime, self._start)

    def _tell(self, *call):
        if self._loop and not self._process.is_killed:
            self._loop.call_soon_threadsafe(*call)

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        for ti in self._wanted:
            self._begin(ti)
        await asyncio.Event().wait()

    def _begin(self, ti):
        if ti in self._wanted:
            self._tasks[ti] = asyncio.create_task(self._run(ti))

    async def _run(self, ti):
        path, arguments = ti.trigger
        trigger = pkgutil.resolve_name(path)(**deserialize(arguments))
        trigger.task_instance = ti
        try:
            async for event in trigger.run():
                self._report(ti, ti.next_method, {**ti.next_kwargs, "event": event.payload})
        except asyncio.CancelledError as cancellation:
            is_late = ti.trigger_timeout is not None and ti.trigger_timeout < self._clock.now
            if cancellation.args == (_BY_USER,) and not is_late:
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(trigger.on_kill(), _ON_KILL_SECONDS)
            raise
        except Exception as error:
            self._report(ti, "__fail__", {"error": "Trigger failure", "traceback": traceback.format_exception(error)})
        finally:
            with contextlib.suppress(Exception):
                await trigger.cleanup()

    def _report(self, ti, method, arguments):
        if not self._process.is_killed and ti in self._wanted:
            del self._wanted[ti], self._tasks[ti]
            ti.row.resume(method, arguments)
