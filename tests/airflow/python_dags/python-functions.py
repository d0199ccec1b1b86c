import logging
import os
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import survey
from airflow.sdk import dag, task

from airflow_provider_batch import JobTree

log = logging.getLogger(__name__)
MOMENT = datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=2)))


@dataclass
class Options:
    words: tuple


class Witness:
    """Whoever unpickles one notes that, with no need of this class."""

    def __init__(self, directory):
        self.notes = shlex.quote(f"{directory}/unpickled")

    def __reduce__(self):
        return os.system, (f'echo "${{BATCH_DIR:-Airflow}}" >> {self.notes}',)


def root(job, directory):
    return [Witness(directory), MOMENT]


@dag(default_args={"conn_id": "python_functions"})
def python_functions():
    directory, extra = "{{ dag_run.conf.directory }}", 1

    @task.batch
    def prepare(options, directory, **context) -> dict:
        log.info("preparing %s", context["run_id"])
        Path("note").touch()
        odd = {"moment": MOMENT, "tags": {"a"}, "nan": float("nan"), "note": Path("note")}
        return {"words": options.words, "witnesses": [Witness(directory)], "odd": odd}

    @task.batch
    def count(job, word):
        return survey.count(word) + extra

    @task.batch_array
    def receive(witness, counts, odd):
        return [witness, sum(counts), str(odd["nan"]), odd["note"].exists()]

    @task
    def look(witness, odd, of_tree):
        return [witness["pickle"]["type"], odd["moment"] == of_tree[1] == MOMENT, odd["tags"] == {"a"}]

    @task
    def first(witnesses):
        return witnesses

    prepared = prepare(Options(("a", "bc")), directory)
    counts = count.override(task_id="weigh", deferrable=False).expand(word=["a", "bc"])
    receive(prepared["witnesses"], counts, prepared["odd"])
    tree = JobTree("tree", root=root, args=[directory], waves=0)
    look.partial(odd=prepared["odd"], of_tree=tree.output).expand(witness=first(prepared["witnesses"]))


python_functions()
