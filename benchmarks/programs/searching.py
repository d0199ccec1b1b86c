"""Times the tab's page for 100,000 nodes, each with a job of its own, of which one in twenty has failed."""

import asyncio
import json
import sys
import time

from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._model.attempt import TreeEntry
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._tree.start import begin
from airflow_provider_batch.ui import _subject, _task
from airflow_provider_batch.ui._page import Choice, page_of
from airflow_provider_batch.ui._search import Search
from tests.fake.journals import START, failed, submitted, succeeded
from tests.testbed.trees import array, tree

OWNER = Owner("dag", "run", "task")
SIZE, PER_JOB = 100_000, 1000
VALUES = [f"/data/survey/sample-{index:06}/reads.fastq.gz" for index in range(SIZE)]


async def write_journal(site, shape):
    journal = await begin(site, OWNER, array("true", VALUES) if shape == "array" else tree("true"))
    if shape == "tree":
        children = [{"function": "steps:align", "args": [value]} for value in VALUES]
        await journal.append(*submitted(OWNER, 1, [0]), succeeded(0, children=children))
    for first in range(1, SIZE, PER_JOB):
        nodes, ends = range(first, first + PER_JOB), []
        for node in nodes:
            used = {"ended": START + node, "wall_time": node % 60, "cpu_time": node % 50, "peak_memory": node}
            ends.append(succeeded(node, **used) if node % 20 else failed(node, f"No reads in {node}", **used))
        await journal.append(*submitted(OWNER, 500_000 + first, nodes), *ends)
    return journal


async def main(shape):
    async with Site(load_settings("bench")) as site:
        journal = await write_journal(site, shape)
        # Airflow's database is left out. It is asked for a few rows, whatever the size.
        _subject.entry_of = lambda owner: TreeEntry("bench", journal.directory, 1, 0)
        _subject.teach_masker, _task.task_of = lambda: None, lambda owner: _task.Task()
        _task.Database.dag_source = lambda self, owner: ""
        subjects, figures = _subject.Subjects(), {"wrong": []}

        async def measure(name, search, first_row, with_totals=False):
            began = time.perf_counter()
            page = await page_of(subjects, OWNER, Choice(None, None, {}, search, with_totals), with_results=True)
            json.dumps(page)
            figures[f"{name} s"] = time.perf_counter() - began
            figures["wrong"] += [name] * (page["tree"]["rows"][0]["id"] != first_row)

        await measure("first opening", Search(), 20 if shape == "array" else 0)
        await measure("index", Search("72717"), 72717 + (shape == "array"))
        await measure("value", Search("sample-072717"), 72718)
        await measure("job id", Search("572001_717"), 72718)
        await measure("state", Search("failed"), 20)
        await journal.append({"event": "plan", "wave": 1, "nodes": []})
        await asyncio.sleep(_subject.FILE_SECONDS)
        await measure("search after news", Search("sample-099999"), SIZE)
        await measure("totals", Search(in_state="failed"), 20, with_totals=True)
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
