"""Operators for test DAGs that die, stall, dawdle or lose a file on their way to a job."""

import asyncio
import os
import signal
import time
from pathlib import Path

from airflow_provider_batch import BatchJobOperator
from tests.testbed.waiting import wait_for

STEPS = ("before_submit", "after_submit", "after_record", "after_release", "after_outcome")


def _steps_around_saving(attempt):
    """The step that the task is at just before it saves this, and the one just after."""
    if attempt.outcome:
        return None, "after_outcome"
    if attempt.released:
        return "after_release", "before_deferral"
    if attempt.chain.links and not attempt.may_have_copies and not attempt.handle:
        return None, "between_links"
    return ("after_submit", "after_record") if attempt.handle else (None, "before_submit")


class InterruptedOperator(BatchJobOperator):
    """
    At `step` it is killed, or `raises`, or writes the file `stall` and waits for the test to delete it.
    With `dies` it is killed after that.
    """

    def __init__(self, *, step, stall=None, raises=False, dies=False, **kwargs):
        super().__init__(**kwargs)
        self.step, self.stall, self.raises, self.dies = step, stall, raises, dies

    def pre_execute(self, context):
        from airflow_provider_batch._airflow.task import AttemptStore

        save = AttemptStore.save

        async def interrupted_save(store, attempt):
            before, after = _steps_around_saving(attempt)
            await self._reach(before)
            await save(store, attempt)
            await self._reach(after)

        if context["ti"].try_number == 1:
            AttemptStore.save = interrupted_save

    async def _reach(self, step):
        if step != self.step:
            return
        self.step = "passed"
        if self.raises:
            raise ConnectionError("Airflow's API does not answer")
        if self.stall:
            await asyncio.to_thread(_stall, Path(self.stall))
        if self.dies or not self.stall:
            os.kill(os.getpid(), signal.SIGKILL)


class DawdlingOperator(BatchJobOperator):
    """Like a user's subclass with work of its own, during which Airflow's timer already runs."""

    def execute(self, context):
        time.sleep(2)
        return super().execute(context)


class ForgetfulOperator(BatchJobOperator):
    """The list of secrets is gone from the job's directory by the time of its first deferral."""

    def defer(self, *, trigger, **arguments):
        path = Path(trigger.work["mask_file"])
        if not (lost := path.with_suffix(".lost")).exists():
            path.rename(lost)
        super().defer(trigger=trigger, **arguments)


def _stall(file):
    file.touch()
    wait_for(lambda: not file.exists(), timeout=300, interval=0.05)
