"""Work that an earlier run has done is not done again, and all other work is."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from airflow.sdk import task
from airflow.sdk.exceptions import AirflowSkipException, TaskDeferred

from airflow_provider_batch import BatchError, InvalidInput, JobFailed, SlurmJobOperator, cluster_file
from airflow_provider_batch._airflow import compat, ownership
from airflow_provider_batch._model.errors import AccessDenied, QueueFull
from airflow_provider_batch._schedulers.local.scheduler import LocalScheduler
from airflow_provider_batch._staging import reuse_entries
from tests.testbed.backend import on
from tests.testbed.in_worker import Run
from tests.unit.python.folder import DagFolder


class Lab:
    """Samples, and jobs that write down what they were run for."""

    def __init__(self, backend):
        self.conn_id, self.directory, self._tally = backend.conn_id, backend.directory, backend.directory / "tally"
        self.count = f'printf "%s " "${{BATCH_ITEM:+$(cat "$BATCH_ITEM")}}$STEP" >> {self._tally}'
        for name in "abcd":
            (self.directory / name).write_text(name)

    def ran(self):
        """Since the last call."""
        found = sorted(self._tally.read_text().split()) if self._tally.exists() else []
        self._tally.unlink(missing_ok=True)
        return found

    def run(self, **defaults):
        return Run(self.conn_id, **{"reuse": True} | defaults)

    def array(self, names, then="true", run=None, **arguments):
        samples = [cluster_file(self.directory / name) for name in names]
        command = f'{self.count}; tr a-z A-Z < "$BATCH_ITEM" > out; {then}'
        return (run or self.run()).array("upper", command, samples, produces="out", **arguments)

    def job(self, then="true", run=None, env=(), **arguments):
        return (run or self.run()).job("job", f"{self.count}; {then}", env={"STEP": "job", **dict(env)}, **arguments)

    def pipeline(self, names, **arguments):
        self.upper = self.array(names, run=(run := self.run()))
        command = ["bash", "-c", f'{self.count}; cat "$@" > all', "-", self.upper.value]
        self.merge = run.job("merge", command, env={"STEP": "merge"}, produces="all", **arguments)
        return Path(self.merge.value["path"]).read_text(), self.ran()

    def entries(self):
        return sorted(self.directory.glob("work/reuse/*/entries/*/*"))


@pytest.fixture
def lab(backend):
    return Lab(backend)


@on("local", "slurm-ssh", "htcondor")
def test_second_run_submits_nothing_and_a_changed_sample_runs_alone(lab):
    assert lab.pipeline("ab") == ("AB", ["a", "b", "merge"])
    first = lab.upper, lab.merge
    assert lab.pipeline("ab", publish=lab.directory / "today", memory="60M") == ("AB", [])
    assert (lab.upper.value, lab.merge.value) == (first[0].value, first[1].value)
    assert (lab.directory / "today/all").read_text() == "AB"
    assert lab.merge.xcoms["job"]["reused_from"]["run_id"] == first[1].run_id
    assert [(each["run_id"], each["items"]) for each in lab.upper.xcoms["job"]["reused_from"]] == [(first[0].run_id, 2)]
    assert f"in run {first[1].run_id!r}" in lab.merge.log.text

    (lab.directory / "b").write_text("x")
    assert lab.pipeline("ab") == ("AX", ["merge", "x"])
    assert "Not reused, #1: a file of the item, or its index, has changed" in lab.upper.log


@on("local")
def test_sample_added_in_the_middle_and_products_that_are_gone_or_altered(lab):
    lab.pipeline("abd")
    assert lab.pipeline("abcd") == ("ABCD", ["c", "merge"])
    assert "Not reused, #2: the item is new" in lab.upper.log
    assert f"the file {lab.upper.value[2]['path']} is new" in lab.merge.log.text

    gone, altered = (Path(each["path"]) for each in lab.upper.value[:2])
    gone.unlink()
    altered.write_text("?")
    assert lab.pipeline("abcd") == ("ABCD", ["a", "b", "merge"])
    assert f"Not reused, #0: its product {gone} is gone" in lab.upper.log
    assert f"Not reused, #1: its product {altered} was altered" in lab.upper.log


@on("local")
def test_index_is_given_and_counts_only_if_it_is_mentioned(lab):
    unnamed = "env | grep -c -e ^BATCH_IND -e ^AIRFLOW_CTX > $BATCH_RESULT || true"
    assert lab.array("a", unnamed).xcoms["result"] == [0]
    lab.array("ac", named := "echo $BATCH_INDEX > $BATCH_RESULT")
    lab.ran()
    assert (lab.array("abc", named).xcoms["result"], lab.ran()) == ([0, 1, 2], ["b", "c"])


@on("local")
def test_directory_covers_all_its_files(lab):
    (deep := lab.directory / "d1/.d2").mkdir(parents=True)
    (deep / "f").write_text("1")
    (lab.directory / "top").mkdir()
    (lab.directory / "top/link").symlink_to(deep.parent)
    changes = [lambda: None, lambda: (deep / "f").write_text("2"), lambda: (deep / "f").rename(deep / "g")]
    for change in [*changes, (deep / "empty").mkdir]:
        change()
        assert [lab.job(env={"IN": cluster_file(lab.directory / "top")}).was_reused for _ in "12"] == [False, True]


@on("local")
def test_contents_of_inputs_and_scripts_count_and_outputs_are_fetched_again(lab, tmp_path):
    sent, script, fetched = tmp_path / "sent", tmp_path / "job.sbatch", tmp_path / "fetched"
    staged = {"inputs": {str(sent): "in"}, "outputs": {str(fetched): "out"}}

    def run():
        fetched.unlink(missing_ok=True)
        row = lab.run().job("script", operator=SlurmJobOperator, local_script=str(script), **staged)
        return row, fetched.read_text(), next(line for line in row.log if "eus" in line)

    sent.write_text("1")
    script.write_text("#!/bin/sh\ncat in > out\n")
    first, *_ = run()
    os.utime(sent, (1, 1))
    assert run()[1:] == (
        "1",
        f"Reusing the work of job {first.xcoms['job']['job_id']}, of task 'script' in run "
        f"{first.run_id!r} of DAG 'dag'. Its directory is {first.xcoms['job']['directory']}",
    )
    sent.write_text("2")
    assert run()[1:] == ("2", "Not reused: the input in has changed")
    script.write_text("#!/bin/sh\ncat in in > out\n")
    last, *rest = run()
    assert rest == ["22", "Not reused: the text of script has changed"]
    Path(last.xcoms["job"]["directory"], "out").unlink()
    assert run()[2].endswith("/out is gone")


@on("local")
def test_clear_after_success_runs_anew_and_replaces_the_entry(lab):
    for start in (lambda: lab.job("touch out", produces="out"), lambda: lab.array("a")):
        first, reused = start(), start()
        lab.ran()
        assert reused.clear().value != first.value
        assert len(lab.ran()) == 1
        assert (start().value, lab.ran()) == (reused.value, [])


@on("local")
def test_retry_of_a_reused_task_finishes_its_publication_with_no_job(lab):
    (obstacle := lab.directory / "to/out").mkdir(parents=True)
    lab.job("touch out", produces="out")
    run = lab.run(retries=1)
    with pytest.raises(BatchError, match="Could not publish"):
        lab.job("touch out", run, produces="out", publish=obstacle.parent)
    obstacle.rmdir()
    assert (run.rows["job"].run().was_reused, obstacle.is_file(), lab.ran()) == (True, True, ["job"])


@on("local")
def test_failed_and_skipped_work_is_never_reused_but_the_items_beside_it_are(lab):
    codes = {"exit_codes": {9: "skip"}}
    for _ in "12":
        with pytest.raises(JobFailed):
            lab.job("exit 1", **codes)
        with pytest.raises(AirflowSkipException):
            lab.job("exit 9", **codes)
        with pytest.raises(JobFailed, match="1 of 3 items failed"):
            lab.array("abc", "case $(<out) in B) exit 1 ;; C) exit 9 ;; esac", **codes)
    assert lab.ran() == ["a", "b", "b", "c", "c", *["job"] * 4]


@on("local")
def test_damaged_entry_is_a_miss(lab):
    lab.job(command := 'echo 41 > "$BATCH_RESULT"')
    [entry] = lab.entries()
    whole = entry.read_bytes()
    newer, other = whole.replace(b'"version":1', b'"version":2'), whole.replace(b":41", b":42")
    for damaged in (b"", whole[:50] + b"\n", b"[]\n", b"\xff\0\n", newer, other):
        assert damaged != whole
        entry.write_bytes(damaged)
        row = lab.job(command)
        assert (row.value, row.was_reused) == (41, False)
    assert lab.job(command).was_reused


@on("local")
def test_two_runs_at_once_both_end_right(lab):
    meet = f"touch {lab.directory}/at.$$; until (($(ls {lab.directory}/at.* | wc -l) == 4)); do sleep 0.1; done"
    with ThreadPoolExecutor() as threads:
        rows = list(threads.map(lambda run: lab.array("ab", meet, run), [lab.run(), lab.run()]))
    assert [[Path(each["path"]).read_text() for each in row.value] for row in rows] == [["A", "B"]] * 2
    lab.ran()
    assert ([Path(each["path"]).read_text() for each in lab.array("ab", meet).value], lab.ran()) == (["A", "B"], [])


@on("local")
def test_no_secret_is_written_to_an_entry(lab, monkeypatch):
    monkeypatch.setattr(compat, "masked_secrets", lambda: ["hunter2-secret"])
    for then, is_kept in (("true", True), ('echo "\\"$TOKEN\\"" > "$BATCH_RESULT"', False)):
        assert [lab.job(then, env={"TOKEN": "hunter2-secret"}).was_reused for _ in "12"] == [False, is_kept]
    assert not lab.job(env={"TOKEN": "another"}).was_reused
    stored = [path.read_text() for path in lab.directory.glob("work/reuse/**/*") if path.is_file()]
    assert len(stored) == 3
    assert "hunter2" not in "".join(stored)


@on("local")
def test_job_that_changes_its_input_in_place_spoils_that_product(lab):
    made = lab.array("a")
    row = lab.job('echo more >> "$IN"', env={"IN": made.value[0]})
    assert "an input changed meanwhile" in row.log.text
    assert "was altered" in lab.array("a").log.text


@on("local")
def test_other_dag_reuses_but_another_connection_or_deployment_does_not(lab, backend, monkeypatch):
    lab.job()
    assert lab.job(run=Run(lab.conn_id, "other", reuse=True)).was_reused
    other = backend.connect(deployment="test")
    assert not lab.job(run=Run(other, reuse=True)).was_reused
    monkeypatch.setenv(f"AIRFLOW_CONN_{lab.conn_id.upper()}", os.environ[f"AIRFLOW_CONN_{other.upper()}"])
    assert not lab.job().was_reused


@on("local")
def test_trees_and_the_hook_refuse_it(lab, backend):
    with pytest.raises(InvalidInput, match="cannot be used with a job tree"):
        lab.run().tree("tree", command="true")
    with pytest.raises(InvalidInput, match="reuse is for tasks"):
        backend.submit("true", reuse=True)


PIPELINE = """
    from pathlib import Path
    import scales

    def scaled(number):
        return scales.FACTOR * number

    def fit(sample):  # {comment}
        return {{"raw": sample.read_bytes()}}

    def write(number, fitted):
        Path("out").write_text(str(scaled(number)) + fitted["raw"].decode())
        return Path("out")
"""


@on("local")
def test_edit_to_a_module_reruns_the_functions_that_use_it_and_no_others(lab, monkeypatch):
    folder = DagFolder(lab.directory / "dags")
    monkeypatch.syspath_prepend(folder.path)

    def run(scales, comment=""):
        folder.write({"scales.py": scales})
        module, run = folder.load(PIPELINE.format(comment=comment)), lab.run()
        run.dag.fileloc = module.__file__
        fitted = run.call(task.batch, module.fit, cluster_file(lab.directory / "a"))
        written = run.call(task.batch_array, module.write, [1, 2], fitted=fitted.value)
        texts = [Path(each["path"]).read_text() for each in written.value]
        return texts, fitted.was_reused, written.was_reused, written.log[0]

    assert run("FACTOR = 2")[:3] == (["2a", "4a"], False, False)
    assert run("# Twice.\n\nFACTOR = 2", comment="a note")[:3] == (["2a", "4a"], True, True)
    assert run("FACTOR = 30") == (["30a", "60a"], True, False, "Not reused, #0, #1: the module scales.py has changed")
    folder.forget_modules()


@on("local")
def test_clear_after_a_failure_decides_again_and_keeps_what_still_holds(lab):
    made, run = lab.array("abd", then := '[ "$(<out)" != C ]'), lab.run()
    with pytest.raises(JobFailed):
        lab.array("abcd", then, run)
    lab.ran()
    (lab.directory / "a").write_text("x")
    (lab.directory / "c").write_text("y")
    os.unlink(made.value[1]["path"])
    row = run.rows["upper"].clear()
    assert ([Path(each["path"]).read_text() for each in row.value], lab.ran()) == (list("XBYD"), ["b", "x", "y"])
    assert (lab.array("abcd", then).value, lab.ran()) == (row.value, [])


@on("local")
def test_inputs_that_are_edited_while_the_queue_is_full_are_sent_again(lab, tmp_path, monkeypatch):
    (sent := tmp_path / "sent").write_text("1")
    run, submit_held = lab.run(deferrable=True), LocalScheduler.submit_held

    async def full_once(*_):
        monkeypatch.setattr(LocalScheduler, "submit_held", submit_held)
        sent.write_text("2")
        raise QueueFull("no room")

    monkeypatch.setattr(LocalScheduler, "submit_held", full_once)
    monkeypatch.setattr(ownership, "claim", lambda _: None)
    with pytest.raises(TaskDeferred):
        lab.job('cp in "$BATCH_RESULT"', run, inputs={str(sent): "in"})
    row = run.rows["job"]
    row.operator.deferrable, row.try_number = False, 0  # the same try goes on
    assert row.run().value == lab.job('cp in "$BATCH_RESULT"', inputs={str(sent): "in"}).value == 2


@on("local")
def test_only_a_clear_after_success_runs_anew_and_an_outage_does_not_undo_it(lab, monkeypatch):
    (obstacle := lab.directory / "to/out").mkdir(parents=True)
    run = lab.run(retries=1)
    with pytest.raises(BatchError, match="Could not publish"):
        lab.job("touch out", run, produces="out", publish=obstacle.parent)
    obstacle.rmdir()
    assert run.rows["job"].clear().was_reused

    async def denied(*_):
        raise AccessDenied("no entry")

    with monkeypatch.context() as patch:
        patch.setattr(reuse_entries, "read_entries", denied)
        with pytest.raises(BatchError, match="no entry"):
            run.rows["job"].clear()
    assert not run.rows["job"].run().was_reused


@on("local")
def test_item_that_removes_its_input_spoils_no_other_and_equal_items_stay_apart(lab):
    first = lab.array("aabc", then := '[ "$(<out)" != C ] || rm "$BATCH_ITEM"')
    lab.ran()
    assert (lab.array("aab", then).value, lab.ran()) == (first.value[:3], [])


@on("local")
def test_product_that_is_changed_after_its_job_has_ended_is_not_remembered(lab):
    for then, is_kept in (("touch out", True), ("touch -d tomorrow out", False)):
        assert [lab.job(then, cwd=str(lab.directory), produces="out").was_reused for _ in "12"] == [False, is_kept]
