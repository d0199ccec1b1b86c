"""Bad specs, connections, files and results are refused by name, and without quoting a secret."""

import json
import os
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from airflow_provider_batch import InvalidInput, JobSpec
from airflow_provider_batch._model.result import parse_result
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._staging.user_file import MAX_FILE_BYTES, clean

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": None}, "exactly one of .* got none"),
        ({"script": "a.sh"}, "got command and script"),
        ({"command": " \n"}, "command is empty"),
        ({"command": ["echo", None]}, r"command\[1\] must be text"),
        ({"setup": ["module load x", None]}, r"setup\[1\] must be text"),
        ({"args": ["x"]}, "args belongs to script"),
        ({"env": {"A B": SECRET}}, "env name 'A B'"),
        ({"env": {"A": f"{SECRET}\0"}}, "NUL"),
        ({"env": {"A": SECRET * 20000}}, "128 KiB"),
        ({"env": [SECRET]}, "env must be a dict"),
        ({"partition": "a\n#SBATCH -x"}, "one line"),
        ({"cpus": 0}, "cpus=0"),
        ({"files": {"../a": SECRET}}, "inside the job's directory"),
        ({"exit_codes": {3: "skipp"}}, "Did you mean 'skip'"),
        ({"exit_codes": {256: "skip"}}, "0 to 255"),
        ({"escalate": {"memroy": 2}}, "Did you mean 'memory'"),
        ({"escalate": {"memory": 0.5}}, "factor from 1"),
        ({"on_lost": "ignore"}, "on_lost"),
    ],
)
def test_bad_spec_is_refused_by_name(arguments, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        JobSpec(**{"command": "true", **arguments})
    assert SECRET not in str(refusal.value)


def test_spec_survives_json_and_only_the_work_makes_its_fingerprint():
    work = {
        "command": ["a", 1],
        "env": {"A": SECRET},
        "memory": "1G",
        "walltime": "29s",
        "gpus": 0,
        "sites": "c[1,3],d",
    }
    spec = JobSpec(**work, exit_codes={range(3, 9): "skip"}, held_timeout=None)
    again = JobSpec(**json.loads(json.dumps(spec.to_json())))
    assert (again.command, again.resources, again.rules) == (("a", "1"), spec.resources, spec.rules)
    assert again.fingerprint() == JobSpec(**work).fingerprint() != JobSpec(**work, cpus=2).fingerprint()
    assert SECRET not in repr(spec)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"workdir": "/w"}, "Unknown extra 'workdir'. Did you mean 'work_dir'"),
        ({"tokne": SECRET}, "Did you mean 'token'"),
        ({"token": [SECRET]}, "token: "),
        ({"work_dir": "jobs"}, "work_dir: must be a path that starts with /, ~/ or a variable"),
        ({"rest_url": f"https://me:{SECRET}@host"}, "rest_url: .* no login"),
        ({"poll_interval": "often"}, "poll_interval: "),
        ({"ssh_options": "-J gateway"}, "not the flag -J"),
        ({"ssh_options": 5}, "ssh_options: must be ssh_config options"),
        ({"defaults": '{"acount": "a"}'}, "Did you mean 'account'"),
        ({"defaults": f"{{{SECRET}"}, "defaults: "),
        ({"limits": {"memory": "lots"}}, "not a size"),
        ({"submit_retry_intervals": "5, soon"}, "not a duration"),
    ],
)
def test_bad_connection_is_refused_by_name(extra, message):
    with pytest.raises(InvalidInput, match=f"Connection 'hpc': .*{message}") as refusal:
        Settings.parse({"private_key": SECRET, **extra}, conn_id="hpc", conn_type="slurm", password=SECRET)
    assert SECRET not in str(refusal.value)


def test_forms_text_means_the_same_as_json_and_blanks_mean_nothing():
    typed = {"limits": {"cpus": 4}, "submit_retry_intervals": [1, 2], "ssh_options": {"A": "b c"}, "token": SECRET}
    text = {"limits": '{"cpus": 4}', "submit_retry_intervals": "1, 2", "ssh_options": "-o 'A=b c'", "token": SECRET}
    one, other = (Settings.parse(each, conn_id="c", conn_type="slurm") for each in (typed, {**text, "work_dir": ""}))
    assert one == other
    assert SECRET not in repr(one)


@pytest.mark.parametrize("saved", [b"a\nb\n", b"a\nb", b"a\r\nb\r\n", b"\xef\xbb\xbfa\r\r\nb\r", b"a\r\nb\n"])
def test_file_as_editors_save_it_reads_like_a_clean_one(saved):
    assert clean(saved, "f") == "a\nb\n"


def test_latin_1_file_passes_through_unchanged():
    assert os.fsencode(clean(b"echo gr\xf6\xdfe\n", "f")) == b"echo gr\xf6\xdfe\n"


@pytest.mark.parametrize(
    ("saved", "message"),
    [("a\n".encode("utf-16"), "UTF-16"), (b"\xef\xbb\xbf \r\n", "is empty"), (b"a\rb\r", "carriage return alone")],
)
def test_unusable_file_is_refused_with_the_reason(saved, message):
    with pytest.raises(InvalidInput, match=f"run.sbatch.*{message}"):
        clean(saved, "run.sbatch")


def test_oversized_file_is_refused():
    with pytest.raises(InvalidInput, match="limit of 32M"):
        clean(b"a" * (MAX_FILE_BYTES + 1), "f")


@pytest.mark.parametrize("data", [b"oops", b"1\n2\n", b"NaN", b"[-Infinity]", b"1e999", b"\xff"])
def test_result_that_is_not_json_is_refused(data):
    with pytest.raises(InvalidInput, match=r"\(/w/result\) is not JSON"):
        parse_result(data, "/w/result")


def test_importing_the_operators_loads_no_engine_and_no_scheduler():
    names = "BatchJobOperator, SlurmJobOperator, HTCondorJobOperator, BatchJobSensor"
    code = f"import sys; from airflow_provider_batch import {names}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "airflow_provider_batch.operators.batch" in loaded
    heavy = tuple(
        f"airflow_provider_batch.{layer}" for layer in ("_jobs", "_site", "_staging", "_schedulers", "_transport")
    )
    declarations = {entry.module for entry in entry_points(group="airflow_provider_batch.schedulers")}
    assert {name for name in loaded if name.startswith(heavy)} - declarations <= {"airflow_provider_batch._schedulers"}
