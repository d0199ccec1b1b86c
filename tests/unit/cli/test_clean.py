import json
import os
import shutil
from pathlib import Path

import pytest

from airflow_provider_batch._model.key import Owner
from airflow_provider_batch.cli import _leftovers
from tests.testbed.trees import THIS, Tree, array
from tests.unit.cli.tasks import OWNER, Records, submit_for


@pytest.fixture
def records(monkeypatch):
    monkeypatch.setattr(_leftovers, "Database", lambda: records)
    return (records := Records())


def finished(backend, owner=OWNER, **options):
    handle = submit_for(backend, owner, "true", **options).handle
    backend.hook.wait([handle.to_json()], timeout=120)
    return Path(handle.directory)


def cleaned(batch, *words, age="0s", **options):
    return [Path(row["directory"]) for row in batch.rows("clean", "--older-than", age, *words, **options)]


def test_only_old_finished_directories_of_this_deployment_go(backend, batch, records):
    old, young = Path(backend.run("true").directory), Path(backend.run("true").directory)
    live = Path(backend.submit("sleep 300")["directory"])
    foreign = finished(backend, Owner(), conn_id=backend.connect(deployment="ours-too"))
    copy = shutil.copytree(old, old.with_name("my-copy"))
    for directory in (old, live, foreign, copy):
        for path in (directory, *directory.rglob("*")):
            os.utime(path, (1e9, 1e9))

    assert cleaned(batch, "--dry-run", age="30d") == [old]
    assert old.exists()
    assert cleaned(batch, age="30d") == [old]
    assert [each.exists() for each in (old, young, live, foreign, copy)] == [False, True, True, True, True]


def test_directory_stays_while_airflow_may_need_it(backend, batch, records):
    directory = finished(backend)
    records.set(OWNER, "up_for_retry")
    assert "Kept 1: its task is unfinished" in batch("clean", "--older-than", "0s").err
    records.set(OWNER, "failed")
    records.unfinished_runs = {OWNER.run_id}
    assert "Kept 1: its DAG run is unfinished" in batch("clean", "--older-than", "0s").err
    records.unfinished_runs = set()
    description = directory / ".batch/job.json"
    description.write_text(json.dumps({**json.loads(description.read_text()), "spec": {"dag_file": "flow.dag"}}))
    assert "Kept 1: a clear could resume it" in batch("clean", "--older-than", "0s").err
    records.set(OWNER, "success")
    assert cleaned(batch) == [directory]
    assert not directory.parents[1].exists()


def test_without_a_deployment_an_unknown_task_may_be_another_airflows(backend, batch, records):
    conn_id = backend.connect(deployment=None)
    directory = finished(backend, conn_id=conn_id)
    assert cleaned(batch, conn_id=conn_id) == []
    records.set(OWNER, "success", job={"directory": "/elsewhere"})
    assert cleaned(batch, conn_id=conn_id) == []
    records.set(OWNER, "success", job={"directory": "/elsewhere", "earlier": [str(directory)]})
    assert cleaned(batch, conn_id=conn_id) == [directory]


def test_job_that_may_be_in_another_schedulers_queue_stays(backend, batch, records):
    directory = finished(backend, Owner())
    (directory / ".batch/exit").unlink()
    notes = directory / ".batch/watch.json"
    handle = json.loads(notes.read_text())["handle"]
    notes.write_text(json.dumps({"version": 1, "handle": {**handle, "scheduler": "slurm"}}))
    assert cleaned(batch) == []
    notes.write_text(json.dumps({"version": 1, "handle": handle}))
    assert cleaned(batch) == [directory]


def test_directory_stays_while_the_job_that_replaced_its_own_lives(backend, batch, records):
    mark = backend.directory / "ran"
    handle = backend.submit(f"[ -e {mark} ] && sleep 300; touch {mark}; false")
    backend.hook.wait([handle], timeout=120)
    assert backend.hook.resubmit([handle])[0].ok
    assert "Kept 2: a job is still in the queue" in batch("clean", "--older-than", "0s").err


def test_symbolic_links_are_never_followed(backend, batch, records, tmp_path):
    linked, plain = finished(backend), Path(backend.run("true").directory)
    outside = tmp_path / "outside"
    linked.parents[2].rename(outside)
    linked.parents[2].symlink_to(outside)
    (plain / "data").symlink_to(outside)
    assert cleaned(batch) == [plain]
    assert (linked / ".batch/job.json").exists()


def test_tree_goes_when_done_and_stays_while_a_clear_could_resume_it(backend, batch, records):
    done, failed = (Tree(backend.conn_id, array(command, [1])) for command in ("true", "false"))
    foreign = Tree(backend.connect(deployment="theirs"), array("true", [1]))
    for tree in (done, failed, foreign):
        tree.drive()
    records.set(THIS.owner, "failed")
    records.unfinished_runs = {THIS.owner.run_id}
    assert cleaned(batch) == []
    records.unfinished_runs = set()
    assert cleaned(batch) == []  # the task may have failed in fetching the outputs
    records.set(THIS.owner, "success")
    assert cleaned(batch) == [Path(done.directory)]
    assert [os.path.exists(tree.directory) for tree in (done, failed, foreign)] == [False, True, True]
