import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from airflow_provider_batch._model.errors import Outage, SubmitRefused
from airflow_provider_batch._transport.helper_process import CallFailed, HelperProcess
from tests.testbed.waiting import is_gone, wait_for

SERVER = """
import ctypes, os, pathlib, sys, time
from airflow_provider_batch._model.errors import SubmitRefused

def pid(): return os.getpid()
def echo(value): print("noise", flush=True); return value
def count(to): yield from range(to)
def modules(): return list(sys.modules)
def crash(): os.kill(os.getpid(), 9)
def refuse(): raise SubmitRefused("busy", permanent=False)
def fail(): raise KeyError("gone")
def hang(mark):
    pathlib.Path(mark).write_text(str(os.getpid()))
    ctypes.PyDLL(None).sleep(600)  # with the GIL held
def await_file(mark, path):
    pathlib.Path(mark).touch()
    while not os.path.exists(path): time.sleep(0.01)
"""


@pytest.fixture
def server(tmp_path):
    path = tmp_path / "server.py"
    path.write_text(SERVER)
    return path


@pytest.fixture
def run():
    loop = asyncio.new_event_loop()
    yield loop.run_until_complete
    loop.close()


@pytest.fixture
def helper(server, run):
    helper = HelperProcess(server, "The library", {})
    yield helper
    run(helper.close())


@pytest.fixture
def call(helper, run):
    return lambda function, timeout=30, **arguments: run(helper.call(function, arguments, timeout=timeout))


def test_values_pass_both_ways_whatever_the_library_prints(call):
    value = {"text": "é\n" * 100_000, "nothing": None}
    assert call("echo", value=value) == value
    assert call("count", to=1000) == list(range(1000))
    assert call("count", to=0) == []


def test_helper_is_light_and_stands_apart(call, tmp_path):
    with open(tmp_path / "inherited", "w") as inherited:
        os.set_inheritable(inherited.fileno(), True)
        pid = call("pid")
    assert os.getsid(pid) == pid
    assert psutil.Process(pid).open_files() == []
    assert not {"pydantic", "airflow"} & set(call("modules"))


def test_errors_come_back_and_leave_the_helper_running(call):
    pid = call("pid")
    with pytest.raises(SubmitRefused, match="busy") as ours:
        call("refuse")
    with pytest.raises(CallFailed, match="gone") as theirs:
        call("fail")
    assert (ours.value.permanent, theirs.value.kind, call("pid")) == (False, "KeyError", pid)


def test_crash_is_an_outage_and_the_next_call_gets_a_new_helper(call):
    first = call("pid")
    with pytest.raises(Outage, match="killed by signal 9 during crash"):
        call("crash")
    assert call("pid") != first


def test_call_past_its_limit_kills_the_helper(call, tmp_path):
    first = call("pid")
    with pytest.raises(Outage, match="no answer within"):
        call("hang", timeout=0.2, mark=str(tmp_path / "mark"))
    assert is_gone(first)
    assert call("pid") != first


def test_callers_that_give_up_leave_the_helper_to_the_others(helper, call, run, tmp_path):
    first = call("pid")

    async def give_up():
        arguments = {"mark": str(tmp_path / "mark"), "path": str(tmp_path / "go")}
        slow = asyncio.ensure_future(helper.call("await_file", arguments, timeout=30))
        await asyncio.to_thread(wait_for, (tmp_path / "mark").exists)
        with pytest.raises(Outage, match="earlier calls"):
            await helper.call("crash", timeout=0.05)
        slow.cancel()
        (tmp_path / "go").touch()

    run(give_up())
    assert call("pid") == first


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the helper first finishes its call")
def test_helper_dies_with_its_parent_even_inside_a_call(server, tmp_path):
    mark = tmp_path / "mark"
    program = (
        "import asyncio, sys\n"
        "from airflow_provider_batch._transport.helper_process import HelperProcess\n"
        "asyncio.run(HelperProcess(sys.argv[1], 'It', {}).call('hang', {'mark': sys.argv[2]}, timeout=600))"
    )
    with subprocess.Popen([sys.executable, "-c", program, server, mark]) as parent:
        pid = int(wait_for(lambda: mark.exists() and mark.read_text()))
        parent.kill()
    wait_for(lambda: is_gone(pid), timeout=20, what="the helper to end")
