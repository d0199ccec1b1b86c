"""What may be staged, and what may come back. Real jobs are in ``tests/cluster/test_staging.py``."""

import asyncio
import io
import logging
import os
import subprocess
import sys
import tarfile
from pathlib import PurePosixPath

import pytest
from airflow.sdk import DAG, task

from airflow_provider_batch import BatchArrayOperator, BatchJobOperator, InvalidInput, JobSpec, JobTree
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging import inputs, outputs
from airflow_provider_batch._staging.outputs import publish, unpack


def archive(*members):
    """Each member is a name, a type and a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, target in members:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind, target, 0o4755
            entry.size = 3 if entry.isreg() else 0
            tar.addfile(entry, io.BytesIO(b"new"))
    buffer.seek(0)
    return buffer


@pytest.mark.parametrize(
    "members",
    [
        [("../victim", tarfile.REGTYPE, "")],
        [("out/../../victim", tarfile.REGTYPE, "")],
        [("{root}/victim", tarfile.REGTYPE, "")],
        [("out", tarfile.SYMTYPE, ".."), ("out/victim", tarfile.REGTYPE, "")],
        [("out", tarfile.SYMTYPE, "{root}/victim")],
        [("out", tarfile.LNKTYPE, "../victim"), ("out", tarfile.REGTYPE, "")],
        [("out", tarfile.LNKTYPE, "{root}/victim")],
        [("out", tarfile.CHRTYPE, "")],
        [("out", tarfile.BLKTYPE, "")],
        [("out", tarfile.FIFOTYPE, "")],
        [("unasked", tarfile.REGTYPE, "")],
    ],
)
def test_archive_cannot_reach_outside_its_directory(tmp_path, members):
    (tmp_path / "victim").write_text("old")
    (tmp_path / "into").mkdir()
    crafted = archive(*[(name.format(root=tmp_path), kind, to.format(root=tmp_path)) for name, kind, to in members])
    with pytest.raises(InvalidInput, match="was refused"):
        unpack(crafted, tmp_path / "into", [PurePosixPath("out")])
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["into", "victim"]
    assert (tmp_path / "victim").read_text() == "old"


def test_output_is_never_set_user_id(tmp_path):
    unpack(archive(("out", tarfile.REGTYPE, "")), tmp_path, [PurePosixPath("out")])
    assert (tmp_path / "out").stat().st_mode & 0o7700 == 0o700


@pytest.mark.parametrize(("arrived", "name"), [("new", ""), ("new/link/file", "link/file")])
def test_link_in_the_destination_is_not_followed(tmp_path, arrived, name):
    for directory in ("new/link", "destination", "elsewhere"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "new/link/file").touch()
    (tmp_path / "destination/link").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InvalidInput, match="link is a link"):
        publish(tmp_path / arrived, tmp_path / "destination", name)
    assert not os.listdir(tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": ["a"]}, "inputs must be a dict"),
        ({"inputs": {"a": None}}, "path on the worker: path in the job's directory"),
        ({"inputs": {"a": "/b"}}, "must be a relative path"),
        ({"outputs": {"a": "b/../../c"}}, "must be a relative path"),
        ({"outputs": {"a": "."}}, "must be a relative path"),
        ({"inputs": {"a": "./.batch/run.sh"}}, "has its own .batch"),
        ({"inputs": {"a": "stdout"}}, "has its own stdout"),
        ({"inputs": {"a": "b"}, "command": None, "submit_file": "x.sub"}, "only as local_submit_file"),
        ({"container": "python:3.12"}, "such as docker://python:3.12"),
        ({"container": "--help"}, "must be an address"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        JobSpec(**{"command": "true", **arguments})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": "x", "b": "x"}, "would both be 'x'"),
        ({"loop": "x"}, "a link to a directory that holds it"),
        ({"dangling": "x"}, "dangling cannot be read"),
        ({"pipe": "x"}, "neither a file nor a directory"),
        ({"std*": "."}, "has its own stdout"),
        ({"[abc]": "."}, "more than the limit of 2 files"),
    ],
)
def test_inputs_that_cannot_be_sent_are_named(tmp_path, monkeypatch, given, message):
    for name in ("a", "b", "c", "stdout"):
        (tmp_path / name).touch()
    (tmp_path / "loop").mkdir()
    (tmp_path / "loop/again").symlink_to(".")
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setattr(inputs, "MAX_INPUT_FILES", 2)
    with pytest.raises(InvalidInput, match=message):
        inputs.find_inputs(JobSpec(command="true", inputs=given, worker_dir=tmp_path))


def test_fingerprint_does_not_depend_on_where_the_dag_lies():
    def fingerprint(folder, name="a"):
        staged = {"inputs": {name: "a", f"{folder}/b": "b"}, "outputs": {f"{folder}/c": "c"}}
        return JobSpec(command="true", worker_dir=folder, **staged).fingerprint()

    assert fingerprint("/bundle/v1") == fingerprint("/bundle/v2") != fingerprint("/bundle/v2", "other")


def test_operators_render_both_sides_and_look_beside_the_dag():
    staged = {"inputs": {"{{ ds }}.csv": "in/{{ ds }}"}, "outputs": {"out/{{ ds }}": "o"}, "container": "/{{ ds }}"}
    with DAG("staging") as dag:
        BatchJobOperator(task_id="job", command="true", **staged)
        BatchArrayOperator(task_id="array", command="true", items=[1], **staged)
        task.batch(task_id="function", **staged)(lambda: None)()
        JobTree("tree", command="true", waves=0, inputs=staged["inputs"], container=staged["container"])
        with pytest.raises(InvalidInput, match="outputs cannot be used with a job tree"):
            JobTree("refused", command="true", **staged)
    for operator in dag.tasks:
        operator.render_template_fields({"ds": "day"})
        spec = operator._spec(command="true")
        assert (spec.inputs, spec.container, spec.worker_dir) == ({"day.csv": "in/day"}, "/day", dag.folder)
        assert spec.destinations == ({} if "tree" in operator.task_id else {f"{dag.folder}/out/day": "o"})


def test_text_and_names_survive_a_worker_with_an_ascii_locale(tmp_path):
    """It stands for any that is not UTF-8. Airflow itself starts in those, but not in this one."""
    (tmp_path / "größe").write_text("☃")
    program = f"""
import asyncio, logging, sys
from airflow_provider_batch import JobSpec
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._admin import foreground, resubmit
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._site import site

async def main(name):
    spec = JobSpec(command=f'echo {{name}} $A "$(<{{name}})" > {{name}}2', env={{"A": name}},
                   files={{name + "1": name}}, inputs={{name: name}}, outputs={{name + "3": name + "2"}})
    extra = {{"work_dir": "{tmp_path}/work", "poll_interval": 0.2}}
    async with site.Site(Settings.parse(extra, conn_id="here", conn_type="batch_local")) as here:
        run = JobRun(here, spec, Try(Owner()), MemoryStore(), logging, None)
        await foreground.wait(here, await foreground.submit(run, logging), logging)

assert sys.getfilesystemencoding() == "ascii"
asyncio.run(main({"größe"!a}))
"""
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}
    subprocess.run([sys.executable, "-c", program], env=env, cwd=tmp_path, check=True)
    assert (tmp_path / "größe3").read_text() == "größe größe ☃\n"


def test_a_script_with_any_name_is_resubmitted_on_a_worker_with_an_ascii_locale(tmp_path):
    (tmp_path / "größe").write_text("#!/bin/bash\nexit 1\n")
    program = f"""
import asyncio, logging
from airflow_provider_batch import JobSpec
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._admin import foreground, resubmit
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.ledger import MemoryStore
from airflow_provider_batch._model.attempt import Try
from airflow_provider_batch._site import site

async def main(path):
    extra = {{"work_dir": "{tmp_path}/work", "poll_interval": 0.2}}
    async with site.Site(Settings.parse(extra, conn_id="here", conn_type="batch_local")) as here:
        spec = JobSpec(local_script=path)
        run = JobRun(here, spec, Try(Owner()), MemoryStore(), logging, None)
        await foreground.wait(here, handle := await foreground.submit(run, logging), logging)
        [result] = await resubmit.resubmit(here, [handle], None, Resources(), logging)
        assert result.ok, result
        await foreground.wait(here, handle, logging)

asyncio.run(main({f"{tmp_path}/größe"!a}))
"""
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}, check=True)


def test_output_with_two_stars_fails_by_name_where_bash_is_too_old(tmp_path, monkeypatch):
    async def fetch(pattern):
        async with Site(Settings.parse({}, conn_id="here", conn_type="batch_local")) as site:
            await outputs.fetch_from(site, {f"{tmp_path}/to/": pattern}, {"": str(tmp_path)}, logging)

    (tmp_path / "a").mkdir()
    (tmp_path / "a/x").touch()
    monkeypatch.setattr(outputs, "_LIST", 'shopt() { [ "$2" != globstar ] && builtin shopt "$@"; }' + outputs._LIST)
    with pytest.raises(InvalidInput, match=r"'\*\*/x' needs bash 4, and this machine has \d"):
        asyncio.run(fetch("**/x"))
    asyncio.run(fetch("*/x"))
    assert (tmp_path / "to/a/x").exists()
