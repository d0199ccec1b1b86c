"""Building environments on this machine, with real installers and with one that a test holds up."""

import asyncio
import base64
import functools
import http.server
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from airflow_provider_batch import InvalidInput, JobSpec
from airflow_provider_batch._airflow.steps import base
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._site.site import Site
from airflow_provider_batch._staging.python import environments
from airflow_provider_batch._staging.python.environments import BeingBuilt, BuildFailed, spec_fields, with_environment
from airflow_provider_batch._transport import files
from tests.testbed.machine import Unavailable
from tests.testbed.skipping import skip_if_unavailable
from tests.testbed.trees import Transcript
from tests.testbed.waiting import wait_for
from tests.testbed.wheels import GatedInstaller, make_wheel


class Asking(base.Step):
    async def advance(self):
        return Path((await with_environment(self.site, self.spec, self.log)).task_env["BATCH_ENVIRONMENT"])

    async def stop(self, why):
        pass


class Account:
    """Each call is a new worker, as far as the environments can tell."""

    def __init__(self, directory, login_setup, conn_type="batch_local", **extra):
        self.directory, self.log = directory, Transcript()
        extra = {"work_dir": str(directory / "work dir"), "poll_interval": 0.1, "login_setup": login_setup, **extra}
        self.settings = Settings.parse(extra, conn_id="test", conn_type=conn_type)

    def spec(self, requirements=("tiny",), python=sys.executable, **more):
        return JobSpec(command="true", **spec_fields(requirements, python, self.directory), **more)

    def on_site(self, work):
        async def run():
            async with Site(self.settings) as site:
                return await asyncio.wait_for(work(site), 240)

        return asyncio.run(run())

    def step(self, site, spec, event=(), deferrable=False):
        store = {}
        context = {"ti": SimpleNamespace(try_number=1, max_tries=1)}
        context["task_state_store"] = SimpleNamespace(
            get=store.get, set=lambda key, value, **_: store.update({key: value})
        )
        step = Asking(site, context, {"deadline": None, **dict(event)}, deferrable, self.log)
        step.spec = spec
        return step.advance_or_stop(lambda: None)

    def environment(self, *arguments, event=(), **more):
        return self.on_site(lambda site: self.step(site, self.spec(*arguments, **more), event))

    def start(self, *arguments):
        with pytest.raises(BeingBuilt) as pending:
            self.on_site(lambda site: with_environment(site, self.spec(*arguments), self.log))
        return Path(pending.value.build)


@pytest.fixture(autouse=True)
def _no_airflow(monkeypatch):
    monkeypatch.setattr(base, "was_stopped", lambda ti: asyncio.sleep(0, False))


@pytest.fixture
def installer(tmp_path):
    yield (installer := GatedInstaller(tmp_path))
    installer.gate.open()


@pytest.fixture
def account(tmp_path, installer):
    return Account(tmp_path, installer.login_setup)


@pytest.fixture(params=["pip", "uv"])
def real_account(request, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    for program in ("bash", "sync", "git"):
        (tools / program).symlink_to(shutil.which(program))
    if request.param == "uv":
        with skip_if_unavailable():
            if not (uv := shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")):
                raise Unavailable("uv is not installed; it is in the dev extra")
        (tools / "uv").symlink_to(uv)
    own_settings = "unset ${!PIP_*} ${!UV_*}; export PIP_CONFIG_FILE=/dev/null UV_NO_CONFIG=1 TOKEN=hunter%2F22"
    account = Account(tmp_path, f"{own_settings}; export PATH={tools} XDG_CACHE_HOME={tmp_path}/cache")
    account.installer = request.param
    return account


@pytest.fixture
def index(tmp_path):
    """Serves ``tmp_path/index`` to one login. It notes the command lines that run while it is asked."""
    seen = set()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            seen.update(" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter/22').decode()}":
                return super().send_head()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            return self.end_headers()

    handler = functools.partial(Handler, directory=tmp_path / "index")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield SimpleNamespace(host=f"127.0.0.1:{server.server_port}", directory=tmp_path / "index", commands=seen)
        server.shutdown()


def version_in(environment, module="tiny"):
    code = f"import {module}; print({module}.VERSION)"
    return subprocess.check_output([environment / "bin/python", "-I", "-c", code], text=True).strip()


def publish_source(index, tmp_path):
    """A package that must be built, with a tool from the index, for which pip starts another pip."""
    wheel, source = make_wheel(tmp_path / "built", "sourced"), tmp_path / "sourced-1.0"
    source.mkdir()
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["tool"]\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (source / "backend.py").write_text(
        "import shutil, tool\n"
        f"def build_wheel(to, *_, **__):\n    shutil.copy({str(wheel)!r}, to)\n    return {wheel.name!r}\n"
    )
    make_wheel(index.directory / "tool", "tool")
    (index.directory / "sourced").mkdir()
    with tarfile.open(index.directory / "sourced/sourced-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)


def test_installers_take_a_file_with_constraints_wheels_and_a_login_that_shows_nowhere(real_account, index, tmp_path):
    make_wheel(tmp_path / "my wheels", "tiny", requires=["base"])
    for version in ("1.0", "2.0"):
        make_wheel(index.directory / "base", "base", version)
    publish_source(index, tmp_path)
    (tmp_path / "pins.txt").write_text("base<2\n")
    lines = [f"--index-url http://me:${{TOKEN}}@{index.host}/", "-f 'my wheels'", "-c pins.txt", "tiny", "sourced"]
    (tmp_path / "needs.txt").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")

    environment = real_account.environment("needs.txt")
    assert [version_in(environment, name) for name in ("tiny", "base", "sourced")] == ["1.0"] * 3
    [made_by] = environment.glob("lib/*/site-packages/tiny-*/INSTALLER")
    assert made_by.read_text().strip() == real_account.installer
    assert any("requirements.txt" in command for command in index.commands)
    assert not [command for command in index.commands if f"22@{index.host}" in command]
    assert not [path for path in environment.parent.rglob("*") if path.is_file() and b"hunter" in path.read_bytes()]


def test_failure_has_the_installers_words_and_the_ways_round_but_no_password(real_account, index):
    with pytest.raises(BuildFailed) as failure:
        real_account.environment([f"--index-url=http://me:hunter%2F22@{index.host}/", "no-such-thing"])
    assert "no-such-thing" in str(failure.value)
    assert all(way in str(failure.value) for way in ("--find-links", "python=", "container"))
    assert "hunter" not in str(failure.value) + real_account.log.text


def test_twenty_at_once_build_once_and_share_their_reads(account, installer, monkeypatch):
    async def ask():
        async with Site(account.settings) as site:
            return await account.step(site, account.spec(), deferrable=True)

    async def all_ask():
        return await asyncio.gather(*(ask() for _ in range(20)))

    [build] = {pause.build for pause in asyncio.run(all_ask())}
    reads, read = [], files.read

    async def noted(transport, slices):
        reads.append(len(slices))
        installer.gate.open()
        return await read(transport, slices)

    monkeypatch.setattr(files, "read", noted)
    account.on_site(lambda site: asyncio.gather(*(environments.wait_for_build(site, build, None) for _ in range(20))))
    assert max(reads) == 20
    assert version_in(account.environment(event={"build": build})) == "1.0"
    assert installer.gate.starts == 1
    assert os.listdir(Path(build).parent) == ["1"]


def test_environment_is_chosen_by_requirements_and_not_by_their_logins(account, installer):
    installer.gate.open()
    first = account.environment(["-i https://me:old@index.invalid", "tiny"])
    os.utime(first.with_name("ready"), (1e9, 1e9))
    assert account.environment(["-i https://me:new@index.invalid", "tiny # why"], ["env", sys.executable]) == first
    assert first.with_name("ready").stat().st_mtime > 1e9
    assert account.environment(["-i https://me:old@index.invalid", "tiny==1.0"]) != first


def test_all_who_waited_hear_of_a_failure_even_when_a_later_try_builds_again(account, installer):
    build = account.start(["broken"])
    installer.gate.open()
    wait_for((build / "failed").exists, what="the build to fail")
    assert not (build / "venv").exists()
    assert account.start(["broken"]) != build
    with pytest.raises(BuildFailed, match=f"(?s){build}/log.*No such package.*exit code 2"):
        account.environment(["broken"], event={"build": str(build)})


def test_killed_build_is_given_up_by_one_who_waits_for_it(account, installer, monkeypatch):
    build = account.start()
    installer.gate.wait_started()
    for pid in reversed(installer.pids.read_text().split()):
        os.kill(int(pid), signal.SIGKILL)
    installer.gate.open()
    assert account.start() == build  # it may be at work on another login node
    with monkeypatch.context() as patch:
        patch.setattr(environments, "SILENT_SECONDS", 0.3)
        account.on_site(lambda site: environments.wait_for_build(site, str(build), account.log))
    os.utime(build / "building", (1e9, 1e9))
    assert account.environment(event={"build": str(build)}) == build.with_name("2") / "venv"
    assert f"The build in {build} was killed" in account.log.text


def test_builder_shows_that_it_lives_and_ends_its_installer_once_given_up(account, installer, monkeypatch):
    monkeypatch.setattr(environments, "SILENT_SECONDS", 1)
    build = account.start()
    installer.gate.wait_started()
    before = (build / "building").read_text()
    wait_for(lambda: (build / "building").read_text() != before, what="a heartbeat")
    process = psutil.Process(int(installer.pids.read_text().split()[0]))
    (build / "building").rename(build / "lost")
    wait_for(lambda: not process.is_running() or process.status() == "zombie", what="the installer to end")
    assert not (build / "ready").exists()


def test_try_fails_when_build_after_build_is_killed(account, monkeypatch):
    async def kill(site, build, log):
        os.rename(f"{build}/building", f"{build}/lost")

    monkeypatch.setattr(base, "wait_for_build", kill)
    with pytest.raises(BuildFailed, match="3 builds of the environment were killed"):
        account.environment()


def test_build_has_a_time_limit(account, monkeypatch):
    monkeypatch.setattr(environments, "LONGEST_SECONDS", 0)
    with pytest.raises(BuildFailed, match="longer than the limit"):
        account.environment()


@pytest.mark.parametrize("purged", ["venv/lib/*/site-packages/tiny.py", "venv/bin/python", "files", "ready"])
def test_half_purged_environment_is_built_again(account, installer, purged):
    installer.gate.open()
    first = account.environment()
    next(first.parent.glob(purged)).unlink()
    assert (second := account.environment()) != first
    assert version_in(second) == "1.0"


def test_build_that_the_first_format_describes_is_found(account, installer):
    installer.gate.open()
    series = account.environment().parents[1]
    assert series.relative_to(account.settings.work_dir).match("environments/v1-*")
    for path, text in {"ready": "", "files": "a\0b/c", **dict.fromkeys(["venv/a", "venv/b/c"], "")}.items():
        (series / "7" / path).parent.mkdir(parents=True, exist_ok=True)
        (series / "7" / path).write_text(text)
    shutil.copytree(series / "1/venv", series / "7/venv", symlinks=True, dirs_exist_ok=True)
    assert account.environment() == series / "7/venv"


@pytest.mark.parametrize(
    ("extra", "arguments", "words"),
    [
        ({}, {"container": "docker://python"}, "requirements cannot be used with container"),
        ({"conn_type": "htcondor", "file_transfer": True}, {}, "transfers its files"),
        ({}, {"python": "~/no such python"}, "no such python: No such file"),
        ({}, {"python": "true"}, "names no interpreter"),
        ({}, {"python": ["sh", "-c", f"echo batch-python:{sys.executable}; echo 3.99"]}, "is another Python"),
        ({}, {"requirements": ["-i https://a:b@host.invalid", "-f https://c:d@host.invalid"]}, "two logins"),
        ({}, {"requirements": ["-i https://me:hunter/22@host.invalid"]}, "write / as %2F"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, installer, extra, arguments, words):
    with pytest.raises(InvalidInput, match=words):
        Account(tmp_path, installer.login_setup, **extra).environment(**arguments)
    assert not list(tmp_path.glob("work dir/environments/*/*"))
