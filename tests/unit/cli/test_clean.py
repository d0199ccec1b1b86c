import json
import os
import shutil
from pathlib import Path

import pytest

from airflow_provider_batch import JobSpec
from airflow_provider_batch._airflow.connections import run_on_site, settings_of
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.references import cluster_file
from airflow_provider_batch._model.secrets import NO_SECRETS
from airflow_provider_batch.cli import _leftovers
from tests.testbed.in_worker import Run
from tests.testbed.trees import THIS, Transcript, Tree, array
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


def test_usage_record_outlives_the_jobs_directories(backend, batch, records):
    directory = Path(backend.run("true").directory)
    assert cleaned(batch) == [directory]
    assert [row["jobs"] for row in batch.rows("usage")] == ["1"]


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


def age(*places):
    for place in places:
        for path in (place, *place.rglob("*")):
            os.utime(path, (1e9, 1e9), follow_symlinks=False)


def old_jobs(backend, count):
    handles = [backend.submit("true") for _ in range(count)]
    backend.hook.wait(handles, timeout=120)
    age(*(places := [Path(handle["directory"]) for handle in handles]))
    return places


def file_in(place):
    return cluster_file(f"{place}/out/a.bam")


def give(place, **arguments):
    """As if the job in this directory had had these arguments."""
    description = json.loads((path := place / ".batch/job.json").read_text())
    path.write_text(json.dumps(description | {"spec": description["spec"] | arguments}))


def test_what_airflow_refers_to_stays_and_is_named(backend, batch, records):
    direct, nested, respelled, free = old_jobs(backend, 4)
    pickled = cluster_file("/elsewhere") | {"pickle": {"files": [file_in(nested)]}}
    other_spelling = cluster_file(f"~/link//{respelled.relative_to(backend.directory / 'work')}/x/..")
    odd = [cluster_file(7), str(free), cluster_file(f"{free}-not"), cluster_file(f"{free}/.."), "batch_reference"]
    records.values = [("an XCom", {"a": [file_in(direct), *odd]}), ("the conf", json.dumps([pickled, other_spelling]))]

    dry = batch("clean", "--older-than", "30d", "--dry-run", "-o", "json")
    assert free.exists()
    real = batch("clean", "--older-than", "30d", "-o", "json")
    for ran in (dry, real):
        assert [row["directory"] for row in ran.rows] == [str(free)]
        assert f"Kept 1: it is referred to by an XCom\n  {direct}\n" in ran.err
        assert "Kept 2: it is referred to by the conf" in ran.err
    assert [each.exists() for each in (direct, nested, respelled, free)] == [True, True, True, False]


def test_what_a_job_that_stays_was_given_stays_but_not_the_whole_chain(backend, batch, records):
    of_live, of_function, of_item, before_that = old_jobs(backend, 4)
    live, young = Path(backend.submit("sleep 300")["directory"]), finished(backend, Owner())
    give(live, command=["cat", file_in(of_live)])
    give(young, files={".batch/call.json": json.dumps({"args": [file_in(of_function)]})})
    give(of_live, env={"INPUT": file_in(before_that)})
    age(of_live)
    tree = Tree(backend.connect(deployment="theirs"), array("true", [file_in(of_item)]))

    ran = batch("clean", "--older-than", "30d", "-o", "json")
    assert [row["directory"] for row in ran.rows] == [str(before_that)]
    for holder, place in ((live, of_live), (young, of_function), (tree.directory, of_item)):
        assert f"it was given to {holder}, which stays\n  {place}" in ran.err


def test_entries_that_were_lately_reused_spare_directories_and_the_others_go(backend, batch, records):
    own, passed_on, of_old, of_damaged = old_jobs(backend, 4)
    reuse = backend.directory / "work/reuse"

    def entry(place, *value):
        return json.dumps({"version": 1, "directory": f"{place}/3", "value": value}) + "\n"

    texts = {
        "ours/entries/aa/new": entry(own, {"products": [file_in(passed_on)]}),
        "ours/entries/aa/old": entry(of_old, file_in(of_old)),
        "ours/entries/bb/cut": entry(of_damaged, file_in(of_damaged))[:-5],
        "ours/entries/bb/odd": f"[{entry(of_damaged).strip()}]\0\n",
        "ours/entries/bb/empty": "",
        "ours/tasks/new": entry(of_old),
        "ours/tasks/old": "{}",
        "theirs/entries/aa/old": "{}",
        "outside/old": "{}",
    }
    for name, text in texts.items():
        (reuse / name).parent.mkdir(parents=True, exist_ok=True)
        (reuse / name).write_text(text)
    (reuse / "ours/entries/cc").symlink_to(reuse / "outside")
    age(*reuse.rglob("old"))

    dry = batch("clean", "--older-than", "30d", "--dry-run")
    assert "Old entries and notes of reuse to remove: 2" in dry.err
    assert all((reuse / name).exists() for name in texts)
    real = batch("clean", "--older-than", "30d")
    assert (real.code, "Kept 2: it was lately reused" in dry.err, "reuse removed: 2" in real.err) == (0, True, True)
    assert [name for name in texts if not (reuse / name).exists()] == ["ours/entries/aa/old", "ours/tasks/old"]
    assert [each.exists() for each in (own, passed_on, of_old, of_damaged)] == [True, True, False, False]


def make_build(backend, name, state):
    (build := backend.directory / f"work/environments/v1-{name}/1").joinpath("venv").mkdir(parents=True)
    (build / state).touch()
    age(build)
    return build


def test_environments_go_unless_used_lately_needed_or_being_built(backend, batch, records):
    names = ("unused", "used", "of-job", "of-array", "building", "killed", "half-removed")
    states = ("ready", "ready", "damaged", "ready", "building", "building", "going")
    unused, used, of_job, of_array, building, killed, half = builds = [
        make_build(backend, *each) for each in zip(names, states, strict=True)
    ]
    (used / "ready").touch()
    (building / "building").touch()
    live = Path(backend.submit("sleep 300", task_env={"BATCH_ENVIRONMENT": f"{of_job}/venv"})["directory"])
    tree = Tree(backend.conn_id, array("true", [1], {"task_env": {"BATCH_ENVIRONMENT": f"{of_array}/venv"}}))
    age(live, Path(tree.directory))

    assert set(cleaned(batch, "--dry-run", age="30d")) == set(cleaned(batch, age="30d")) == {unused, killed, half}
    assert "Kept 1: it is being built" in batch("clean", "--older-than", "0s").err
    assert [each for each in builds if each.parent.exists()] == [of_job, of_array, building]


def test_environment_that_is_taken_up_while_clean_runs_stays_whole(backend, batch, records):
    build = make_build(backend, "late", "ready")
    records.values_with_references = lambda: (build / "ready").touch() or []
    [row] = batch.rows("clean", "--older-than", "30d", code=1)
    assert row["result"] == "not removed: it was used meanwhile"
    assert sorted(os.listdir(build)) == ["ready", "venv"]


def test_environment_whose_removal_fails_is_not_ready(backend, batch, records, tmp_path, monkeypatch):
    build = make_build(backend, "stuck", "ready")
    (rm := tmp_path / "tools/rm").parent.mkdir()
    rm.write_text("#!/bin/sh\necho 'Input/output error' >&2; exit 1\n")
    rm.chmod(0o755)
    monkeypatch.setenv("PATH", f"{rm.parent}:{os.environ['PATH']}")
    [row] = batch.rows("clean", "--older-than", "30d", code=1)
    assert (row["result"], (build / "ready").exists()) == ("not removed: Input/output error", False)


def test_links_for_file_transfer_go_with_their_job_and_what_they_name_stays(backend, batch, records, tmp_path):
    [place] = old_jobs(backend, 1)
    (data := tmp_path / "data").mkdir()
    (data / "reads").touch()
    (carried := Path(f"{place}.carried")).mkdir()
    (carried / "data").symlink_to(data)
    assert cleaned(batch, age="30d") == [place]
    assert (place.parent.exists(), (data / "reads").exists()) == (False, True)


def test_a_real_reuse_counts_as_a_use(backend, batch, records):
    spec = JobSpec(command='echo 7 >"$BATCH_RESULT"', reuse=True)

    async def is_reused(site):
        run = JobRun(site, spec, Try(OWNER, 1), MemoryStore(), Transcript(), settings_of)
        if await run.reuse():
            return True
        await run.finish(await watch(site, await run.start(), spec.rules, Transcript(), NO_SECRETS))
        return False

    work_dir = backend.directory / "work"
    assert not run_on_site(backend.conn_id, is_reused)
    age(work_dir)
    assert run_on_site(backend.conn_id, is_reused)
    assert "Kept 1: it was lately reused" in batch("clean", "--older-than", "30d").err
    age(work_dir)
    assert len(cleaned(batch, age="30d")) == 1
    assert [path for path in work_dir.glob("reuse/**/*") if path.is_file()] == []


def test_a_real_job_spares_the_one_whose_file_it_was_given(backend, batch, records):
    [maker] = old_jobs(backend, 1)
    taker = backend.run(["cat", cluster_file(maker / "stdout")]).directory
    assert f"it was given to {taker}, which stays\n  {maker}" in batch("clean", "--older-than", "30d").err


def test_checkpoint_stays_until_its_task_has_succeeded(backend, batch, records):
    row = (run := Run(backend.conn_id)).job("task", 'touch "$BATCH_CHECKPOINT_DIR/saved"', checkpoint=True)
    owner, [saved] = Owner("dag", run.run_id, "task"), backend.directory.glob("**/saved")
    records.set(owner, "failed", job=row._store["batch_job"])
    assert cleaned(batch) == [Path(row.xcoms["job"]["directory"])]
    records.set(owner, "success", job=row._store["batch_job"])
    assert (cleaned(batch), saved.exists()) == ([saved.parents[2]], False)
