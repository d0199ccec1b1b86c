import asyncio
import contextlib
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_batch import _schedulers, _transport
from airflow_provider_batch._model.errors import InvalidInput, Outage
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._model.submission import Submission
from airflow_provider_batch._schedulers.htcondor.render import Renderer
from airflow_provider_batch._schedulers.htcondor.submit_file import statements

SPOOL = {"client": "bindings", "spool": True}


def connection(extra=None, **own):
    return Settings.parse(extra or {}, conn_id="grid", conn_type="htcondor", **own)


def render(source=None, *, extra=None, directory="/jobs/1", size=None, max_running=None, **arguments):
    spec = JobSpec(**({"command": "true"} if source is None else {"submit_file": "a.sub"}), **arguments)
    submission = Submission(spec, "afb1:k", "name", directory, "/home", source, "/home/a.sub", size, max_running)
    return Renderer(submission, connection(extra), {}).render()


def connect(settings):
    return _schedulers.connect(settings, _transport.connect(settings))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"nodes": 2}, "nodes=2"),
        ({"options": {"rank": "1\nqueue"}}, "line break"),
        ({"options": {"queue": 5}}, "not a name"),
        ({"options": {"a = 1\nb": 5}}, "not a name"),
        ({"options": {"+AirflowBatchKey": '"x"'}}, "not a name"),
        ({"options": {"Executable": "/bin/true"}}, "cannot be used with command"),
        ({"options": {"rank": [1]}}, "not list"),
        ({"options": {"mem-per-cpu": 5}}, "option of Slurm's sbatch"),
        ({"source": "+JobStatus = 1\nqueue"}, "must start held"),
        ({"source": "queue hold in (false)"}, "must start held"),
        ({"directory": "/a/$$(b)"}, "expanding"),
        ({"sites": ["a,b"]}, "comma"),
        ({"size": 100_001}, "limit is 100000"),
        ({"size": 5, "max_running": 2, "options": {"hold": True}}, "hold cannot"),
        ({"source": "executable = a\n# queue"}, "no queue statement"),
        ({"source": "queue", "macros": {"a": "1\nqueue"}}, "line break"),
        ({"source": "queue", "env": {"A": "$$(b)"}}, "expanding"),
        ({"source": "environment = $(e)\nqueue e in (a)", "env": {"A": "b"}}, "cannot be merged"),
        ({"source": "queue\nqueue", "extra": {"client": "bindings"}}, "second queue"),
        ({"size": 2, "extra": SPOOL}, "Arrays"),
        ({"source": "hold = true\nqueue", "extra": SPOOL}, "spool"),
        ({"source": "queue", "directory": "/a b/c", "extra": SPOOL}, "plainer work_dir"),
    ],
)
def test_what_htcondor_cannot_be_told_is_refused_by_name(arguments, said):
    with pytest.raises(InvalidInput, match=said):
        render(**arguments)


def test_what_is_left_out_or_cut_is_warned_about():
    rendered = render("request_memory = 9GB\nqueue", partition="long", extra={"limits": {"memory": "4G"}})
    partition, memory = rendered.warnings
    assert "partition='long'" in partition
    assert "9G" in memory and "4G" in memory


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"options": {"gres": "gpu:a100:2"}}, "The option 'gres' is an option of Slurm's sbatch"),
        ({"extra": {"defaults": {"options": {"ntasks": 4}}}}, "default option 'ntasks' is an option of Slurm's"),
        ({"source": "arguments = $(ntasks)\nqueue", "options": {"ntasks": 4}}, None),
        ({"gpus": 2, "options": {"request_gpus": 1}}, "The argument gpus (2) overrides the option request_gpus = 1"),
        ({"memory": 5, "source": "request_memory = 1GB\nqueue"}, "overrides the submit file's request_memory = 1GB"),
        ({"memory": "1G", "source": "request_memory = 1GB\nqueue"}, None),
        ({"account": "a", "options": {"accounting_group": "b"}}, "account (a) overrides the option accounting_group"),
        ({"cwd": "/a", "options": {"initialdir": "/b"}}, "cwd (/a) overrides the option initialdir"),
        ({"options": {"periodic_hold": "LastHoldReasonCode > 0"}}, "LastHoldReasonCode is set from the start"),
    ],
)
def test_what_does_not_work_as_written_is_warned_of(arguments, said):
    assert [said in warning for warning in render(**arguments).warnings] == [True] * bool(said)


def test_initialdir_option_becomes_the_cwd_of_a_command():
    assert render(options={"initialdir": "run"}).cwd == "/home/run"
    assert render(options={"initialdir": "run"}, cwd="/stronger").cwd is None


def test_only_real_queue_statements_get_our_lines():
    source = "queue_name = a\nqueue = b\nargs = x \\\n# why\n queue\nt @=end\nqueue\n@end\nQUEUE a from (\nqueue\n)\n"
    assert [each.queue_arguments for each in statements(source) if each.queue_arguments is not None] == ["a from ("]
    assert render(source).text.endswith("hold = true\nQUEUE a from (\nqueue\n)\n")


@pytest.mark.parametrize(
    ("lines", "is_held"),
    [("HOLD = True", True), ("h = false\nhold = $(h)", False), ("if defined debug\nhold = true\nendif", False)],
)
def test_users_hold_is_recognised(lines, is_held):
    assert render(f"{lines}\nqueue").user_hold is is_held


@settings(derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(["a = $(a) b", "x \\", "# é", "", "queue", "queue a in (", ")", "t @=e", "@e", "else"]))
)
def test_users_lines_all_survive_in_order(lines):
    rendered = iter(render("\n".join(["queue", *lines, "last"])).text.split("\n"))
    assert all(line in rendered for line in lines)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (connection({"client": "rest"}), "cli or bindings"),
        (connection({"spool": True}), "spool needs client=bindings"),
        (connection({"client": "bindings"}, host="login"), "Leave host empty"),
    ],
)
def test_connection_that_cannot_work_is_refused(settings, said):
    with pytest.raises(InvalidInput, match=said):
        connect(settings)


@pytest.mark.parametrize("job_id", ["", "0", "1.", "1.2.3", "-all", "1 || true", "227_3"])
def test_malformed_id_is_refused(job_id):
    with pytest.raises(InvalidInput, match="not an HTCondor job id"):
        connect(connection()).handle_for(job_id)


def test_missing_bindings_are_named_with_the_way_to_get_them(tmp_path, monkeypatch):
    (tmp_path / "htcondor2.py").write_text("raise ModuleNotFoundError('htcondor2')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])

    async def ask():
        scheduler = connect(connection({"client": "bindings"}))
        try:
            await scheduler.version()
        finally:
            await scheduler.close()

    with pytest.raises(InvalidInput, match=r"airflow-provider-batch\[htcondor\]"):
        asyncio.run(ask())


@pytest.mark.parametrize(
    ("version", "works"),
    [("24.0.16", False), ("24.0.17", True), ("24.7.3", False), ("25.0.7", True), ("25.6.1", False), ("25.14.1", True)],
)
def test_bindings_that_cannot_send_a_proxy_are_named(tmp_path, monkeypatch, version, works):
    lines = ["from unittest.mock import MagicMock", "Collector = Schedd = DaemonType = MagicMock()"]
    lines += ["class HTCondorException(Exception): pass", f"version = lambda: '$CondorVersion: {version} $'"]
    (tmp_path / "htcondor2.py").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)

    async def send():
        scheduler = connect(connection({"client": "bindings"}))
        try:
            await scheduler.client.refresh_proxy(None, "1.0", "/proxy")
        finally:
            await scheduler.close()

    with contextlib.nullcontext() if works else pytest.raises(Outage, match=f"{version} .* cannot send a proxy"):
        asyncio.run(send())
