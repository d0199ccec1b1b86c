"""An array with a product for each item, a merge of them all, and the array again, reused. Argument: the size."""

import json
import sys
import time
from pathlib import Path

from airflow_provider_batch._airflow.steps import job
from airflow_provider_batch._transport.base import Transport
from airflow_provider_batch._tree.driver import Driver
from tests.testbed.in_worker import Run


class Tally:
    """Round trips and seconds, less those of waiting for jobs, which are the same with or without products."""

    def __init__(self):
        self.trips, self.waited, self._is_waiting = 0, 0, False
        Transport.run, Transport.stream = self._counting(Transport.run), self._counting(Transport.stream)
        Driver.run, job.watch = self._leaving_out(Driver.run), self._leaving_out(job.watch)

    def _counting(self, call):
        def counted(*arguments, **keywords):
            self.trips += not self._is_waiting
            return call(*arguments, **keywords)

        return counted

    def _leaving_out(self, wait):
        async def uncounted(*arguments, **keywords):
            self._is_waiting, began = True, time.monotonic()
            answer = await wait(*arguments, **keywords)
            self._is_waiting, self.waited = False, self.waited + time.monotonic() - began
            return answer

        return uncounted

    def measure(self, name, work):
        self.trips, self.waited, began = 0, 0, time.monotonic()
        row = work()
        return row, {f"{name} trips": self.trips, f"{name} s": time.monotonic() - began - self.waited}


def main(size):
    tally, run = Tally(), Run("bench", reuse=True)

    def array(run):
        return run.array("items", 'echo "$BATCH_ITEM" > out', list(range(size)), produces="out")

    made, figures = tally.measure("array", lambda: array(run))
    command = ["bash", "-c", 'cat "$@" > all', "merge", made.value]
    merged, of_merge = tally.measure("merge", lambda: run.job("merge", command, produces="all"))
    again, of_reuse = tally.measure("reused array", lambda: array(Run("bench", reuse=True)))
    is_right = (
        Path(merged.value["path"]).read_text().split() == list(map(str, range(size))) and again.value == made.value
    )
    return figures | of_merge | of_reuse | {"is_right": is_right}


print(json.dumps(main(int(sys.argv[1]))))
