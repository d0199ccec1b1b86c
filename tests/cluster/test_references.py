"""Files that pass from job to job, on the real schedulers."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from airflow.sdk import task

from airflow_provider_batch import BatchError, BatchHook, InvalidInput, JobFailed, SlurmJobOperator, cluster_file
from tests.testbed.backend import on
from tests.testbed.in_worker import Run

ODD = "-a b\n'\"$(x) \\n,é"


def text_of(reference):
    return Path(reference["path"]).read_text()


def contents(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}


def returning(value):
    return f'echo {shlex.quote(json.dumps(value))} > "$BATCH_RESULT"'


def job_directories(backend):
    return [*backend.directory.glob("work/jobs/*/*/*/*"), *backend.directory.glob("work/trees/*")]


@pytest.fixture
def samples(backend):
    (data := backend.directory / "data").mkdir()
    for name, text in {"a": "a", ODD: "b"}.items():
        (data / name).write_text(text)
    return [cluster_file(data / name) for name in ("a", ODD)]


@pytest.mark.parametrize(
    ("backend", "extra"),
    [("local", {}), ("slurm-ssh", {}), ("htcondor", {}), ("htcondor-ssh", {"file_transfer": True})],
    indirect=["backend"],
    ids=["local", "slurm", "htcondor", "transfer"],
)
def test_files_with_odd_names_pass_through_an_array_and_a_merge(backend, extra, samples):
    run, published = Run(backend.connect(**extra)), backend.directory / "results" / ODD.replace("\n", "")
    step = 'mkdir -p d/e; tr a-z A-Z < "$BATCH_ITEM" > "./$NAME"; cat "$SHARED" > "d/e/$NAME"; echo 7 > "$BATCH_RESULT"'
    env, produces = {"NAME": ODD, "SHARED": samples[0]}, {"upper": ODD, "tree": "d"}
    upper = run.array("upper", step, samples, env=env, produces=produces, publish=published)
    assert upper.xcoms["result"] == [7, 7]
    assert upper.xcoms["upper"] == [each["upper"] for each in upper.value]
    assert contents(published) == {f"0/{ODD}": "A", f"1/{ODD}": "B", f"0/d/e/{ODD}": "a", f"1/d/e/{ODD}": "a"}

    merge = 'cat "$@" > all; xargs -0 -I{} cat "{}/e/$NAME" < "$TREES" > part.1; printf %s "$1" > part.2'
    env = {"NAME": ODD, "TREES": upper.xcoms["tree"]}
    merged = run.job("merge", ["bash", "-ec", merge, "-", upper.xcoms["upper"]], env=env, produces=["all", "part.*"])
    whole, (first, second) = merged.value
    assert (text_of(whole), text_of(first), whole["conn_id"]) == ("AB", "aa", run.dag.default_args["conn_id"])
    assert (text_of(second) == upper.xcoms["upper"][0]["path"]) == (not extra)
    assert [text_of(each) for each in samples] == ["a", "b"]


@pytest.mark.parametrize(
    ("backend", "extra"), [("local", {}), ("htcondor", {"file_transfer": True})], indirect=["backend"]
)
def test_nodes_of_a_tree_pass_references_on(backend, extra, samples):
    own = {"batch_reference": 1, "path": "made"}
    last = {"command": ["bash", "-ec", 'cat "$1" "$FIRST" $(tr "\\0" " " < "$LIST") > out', "-", own]}
    line = json.dumps({"follow_on": {**last, "env": {"FIRST": own, "LIST": [own, own]}}})
    root = ["bash", "-ec", 'cat "$1" > made; echo "$2" > "$BATCH_SPAWN"', "-", samples[1], line]
    tree = Run(backend.connect(**extra)).tree("tree", command=root, produces="out", publish=backend.directory / "to")
    assert (text_of(tree.value), contents(backend.directory / "to")) == ("bbbb", {"out": "bbbb"})


@on("slurm")
def test_products_of_a_script_are_where_it_ran(backend, samples):
    (script := backend.directory / "job.sbatch").write_text('#!/bin/bash\nmkdir -p o; cat "$@" > o/both\n')
    published = backend.directory / "to"
    arguments = {"script": str(script), "args": [samples], "produces": "o/both", "publish": published}
    row = Run(backend.conn_id).job("script", operator=SlurmJobOperator, **arguments)
    assert (row.value["path"], contents(published)) == (f"{backend.directory}/o/both", {"o/both": "ab"})


@on("local")
def test_item_with_references_inside_arrives_as_json_with_paths(backend, samples):
    row = Run(backend.conn_id).array("a", 'printf %s "$BATCH_ITEM" > "$BATCH_RESULT"', [{"pair": samples, "n": "'"}])
    assert row.value == [{"pair": [each["path"] for each in samples], "n": "'"}]


@on("local")
def test_missing_product_fails_by_name_at_once_and_a_clear_runs_only_that_item(backend):
    run, flag = Run(backend.connect(file_wait=3600)), backend.directory / "flag"
    with pytest.raises(JobFailed, match=r"The product '\*\.bam' is missing from .* includes 'a.sam'"):
        run.job("job", "touch a.sam", produces="*.bam")
    command = f'echo >> {flag}.$BATCH_ITEM; [[ $BATCH_ITEM == b && ! -e {flag} ]] || echo "$BATCH_ITEM" > out'
    with pytest.raises(JobFailed, match=r"1 of 2 items failed.\n#1 b: The product 'out' is missing"):
        run.array("array", command, ["a", "b"], produces="out")
    flag.touch()
    assert [text_of(each) for each in run.rows["array"].clear().value] == ["a\n", "b\n"]
    assert flag.with_suffix(".a").read_text() == "\n"


@on("local")
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"path": "/no/such/file"}, "'/no/such/file' does not exist on the connection"),
        ({"path": "/no/such", "made_by": {"task_id": "align"}}, "is gone on .* task 'align' .*: clear that task"),
        ({"path": "relative"}, "must start with / or ~/"),
        ({"path": "/a/../b"}, "without '..'"),
        ({"path": "/a\0"}, "has a NUL"),
        ({"path": 7}, "its path is of type int"),
        ({"path": None}, "has no path"),
        ({"batch_reference": "1"}, "no format version"),
        ({"batch_reference": 2}, "format version 2"),
        ({"conn_id": "unknown"}, "does not see that file. .* BatchHook.fetch, and send it on with inputs"),
        ({"conn_id": "other", "pickle": {}}, "is a pickle, which never crosses"),
    ],
)
def test_bad_reference_is_refused_before_anything_is_submitted(backend, samples, change, complaint):
    run, bad = Run(backend.conn_id), samples[0] | change
    with pytest.raises(InvalidInput, match=complaint):
        run.job("job", ["cat", bad])
    with pytest.raises(InvalidInput, match=complaint):
        run.array("array", "true", [samples[0], bad])
    with pytest.raises(InvalidInput, match=complaint):
        run.tree("tree", command="true", env={"IN": [bad]})
    assert not job_directories(backend)


@on("slurm-ssh")
def test_reference_from_another_connection_is_used_only_if_it_is_the_same_file(backend, samples, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "AIRFLOW_CONN_HERE", json.dumps({"conn_type": "batch_local", "extra": {"work_dir": str(tmp_path)}})
    )
    run, private = Run(backend.conn_id), Run("here").job("private", "echo x > out", produces="out").value
    with pytest.raises(InvalidInput, match=f"on the connection 'here', and {backend.conn_id!r} does not see the same"):
        run.job("unseen", ["cat", private])
    with pytest.raises(InvalidInput, match="does not see the same"):  # the site has one too
        run.job("namesake", ["cat", cluster_file("/etc/passwd", "here")])
    seen = cluster_file(samples[0]["path"], "here")
    passed_on = run.job("seen", f'[ -r "$IN" ] && {returning(seen)}', env={"IN": seen}).value
    assert (passed_on["path"], passed_on["conn_id"]) == (seen["path"], backend.conn_id)


@on("local")
@pytest.mark.parametrize(
    ("forged", "complaint"),
    [
        (cluster_file("/etc/passwd", "production"), "on the connection 'production'"),
        ({"batch_reference": 1, "path": "../../x"}, "without '..'"),
        (cluster_file("/no/such/file"), "'/no/such/file', which is not there"),
    ],
)
def test_forged_reference_fails_its_job(backend, forged, complaint):
    run, command = Run(backend.connect(file_wait=0)), returning({"deep": [forged]})
    with pytest.raises(JobFailed, match=complaint):
        run.job("job", command)
    with pytest.raises(JobFailed, match=f"1 of 2 items failed.\n#1 .*{complaint}"):
        run.array("array", 'eval "$BATCH_ITEM"', ["true", command])


@on("local")
def test_publication_that_is_cut_off_shows_nothing_and_a_retry_finishes_it(backend, monkeypatch):
    published, tools, starts = (backend.directory / name for name in ("published", "tools", "starts"))
    (published / "d").mkdir(parents=True)
    (published / "d/old").write_text("old")
    tools.mkdir()
    (tools / "cp").write_text('#!/bin/bash\n/bin/cp "$@"; : > "${@: -1}/f"; trap "" TERM; kill -9 $PPID\n')
    (tools / "cp").chmod(0o755)
    run, command = Run(backend.conn_id, retries=1), f"echo >> {starts}; mkdir d; echo new | tee f > d/new"
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
        with pytest.raises(BatchError, match=r"Could not publish in .* A retry tries again"):
            run.job("job", command, produces=["f", "d"], publish=published)
    assert {name: text for name, text in contents(published).items() if name[0] != "."} == {"d/old": "old"}
    run.rows["job"].run()
    assert (contents(published), starts.read_text()) == ({"f": "new\n", "d/new": "new\n"}, "\n")
    assert sorted(os.listdir(published)) == ["d", "f"]


@on("local")
def test_place_that_cannot_be_published_in_is_refused_first(backend):
    run = Run(backend.conn_id)
    ours = {f"{backend.directory}/work/{name}": "our own" for name in ("jobs/x", "usage")}
    for number, (place, complaint) in enumerate({"/etc/passwd/x": "/etc/passwd is no directory", **ours}.items()):
        with pytest.raises(InvalidInput, match=complaint):
            run.job(f"job{number}", "touch out", produces="out", publish=place)
    assert not job_directories(backend)


@on("local", "slurm-ssh")
def test_fetch_brings_files_and_directories_to_the_worker(backend, samples, tmp_path):
    hook, to = backend.hook, tmp_path / "to"
    assert hook.fetch(samples[0], to / "renamed") == to / "renamed"
    assert BatchHook().fetch(samples[1] | {"conn_id": backend.conn_id}, to) == to / ODD
    directory = cluster_file(backend.directory / "data")
    assert [hook.fetch(directory, f"{to}/"), hook.fetch(directory, to / "d")] == [to / "data", to / "d"]
    inside = {f"{name}/{each}": text for name in ("data", "d") for each, text in (("a", "a"), (ODD, "b"))}
    assert contents(to) == {"renamed": "a", ODD: "b", **inside}
    shutil.rmtree(backend.directory / "data")
    for bad, complaint in ((samples[0], "does not exist"), (cluster_file("/"), "refused"), ([directory], "not a list")):
        with pytest.raises(InvalidInput, match=complaint):
            hook.fetch(bad, to)


@on("local")
def test_hook_gives_products_as_the_result(backend, samples):
    status = backend.run(["cp", samples[1], "copy"], produces="copy", publish=str(backend.directory / "to"))
    assert (text_of(status.result), contents(backend.directory / "to")) == ("b", {"copy": "b"})


@on("local")
def test_job_is_told_its_run_and_a_retry_still_adopts_it(backend):
    command = 'echo "[\\"$AIRFLOW_CTX_DAG_RUN_ID\\", $AIRFLOW_CTX_TRY_NUMBER]" > "$BATCH_RESULT"'
    run = Run(backend.conn_id, retries=1)
    assert run.job("job", command).run().value == run.array("array", command, [0]).run().value[0] == [run.run_id, 1]


@on("local")
def test_odd_directory_is_published_without_its_bad_links_or_our_own_files(backend):
    odd = "mkdir -p d/empty; echo 1 > d/f; ln -s f d/link; ln -s no d/bad; ln -s . d/a; ln -s .. d/empty/b; chmod 555 d"
    run, to = Run(backend.conn_id), backend.directory / "to"
    (to / "1").mkdir(parents=True)
    assert f"{to}/1, and perhaps more, is left" in run.array("odd", odd, [0], produces="d", publish=to).log.text
    assert (contents(to), (to / "0/d/empty").is_dir()) == ({"0/d/f": "1\n", "0/d/link": "1\n"}, True)
    assert (to / "0/d").stat().st_mode & 0o200

    def own_directory():
        return Path.cwd()

    run.call(task.batch(publish=to / "own"), own_directory)
    assert sorted(path.name for path in to.glob("own/*/*")) == ["stderr", "stdout"]
    with pytest.raises(InvalidInput, match="python cannot hold a reference"):
        run.call(task.batch(python=[cluster_file("/usr/bin/python3")]), own_directory)
