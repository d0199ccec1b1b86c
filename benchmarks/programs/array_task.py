"""
Runs an array's task in this process, from its items to its XCom. Argument: a directory.

It reads `task.json` there, and leaves `results.json`. With no command, items go to `numpy_item`.
"""

import json
import re
import sys
import time
from pathlib import Path

from airflow.sdk import task

from airflow_provider_batch._tree.driver import Driver
from benchmarks.programs.numpy_item import add_up
from tests.testbed.in_worker import Run


def peak_megabytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def note_end_of_driving(notes):
    """What follows it is the fetching of the results."""
    run = Driver.run

    async def noted(driver):
        await run(driver)
        notes.update(at=time.monotonic(), megabytes=peak_megabytes())

    Driver.run = noted


def main(directory):
    note_end_of_driving(driven := {})
    run, before = Run("bench"), peak_megabytes()
    arguments = json.loads((directory / "task.json").read_text())
    items, began, cpu = arguments.pop("items"), time.monotonic(), time.process_time()
    if "command" in arguments:
        row = run.array("items", items=items, **arguments)
    else:
        row = run.call(task.batch_array(**arguments), add_up, items)
    figures = {
        "seconds": time.monotonic() - began,
        "fetch s": time.monotonic() - driven["at"],
        "driver CPU s": time.process_time() - cpu,
        "MB added before fetch": driven["megabytes"] - before,
        "MB added": peak_megabytes() - before,
        "peak MB": peak_megabytes(),
    }
    (directory / "results.json").write_text(json.dumps(row.value))
    return figures


print(json.dumps(main(Path(sys.argv[1]))))
