"""What the account and its file systems mean for a job, on every backend."""

import contextlib
import getpass
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from airflow_provider_batch import BatchHook
from airflow_provider_batch._schedulers.local import scheduler as local_scheduler
from airflow_provider_batch._site import access
from tests.testbed.backend import on
from tests.testbed.mounts import mounted

PROFILE = """
echo Welcome; read -r answer
umask 007
export PROJ=p
cd() { builtin cd "$@" && ls; }; export -f cd
module() { export LOADED=$2; }
"""


@pytest.fixture
def account(backend, monkeypatch):
    """The account has the profile, here and on the site. Gives the name that its jobs run under."""
    (backend.directory / ".bash_profile").write_text(PROFILE)
    monkeypatch.setenv("HOME", str(backend.directory))
    monkeypatch.setenv("SHELL", shutil.which("bash"))
    with backend.site.profile(PROFILE) if backend.site else contextlib.nullcontext():
        yield "batch" if backend.site else getpass.getuser()


def mode(path):
    return Path(path).stat().st_mode & 0o777


@on("local", "slurm", "slurm-ssh", "slurm-rest", "htcondor", "htcondor-ssh", "htcondor-bindings")
def test_command_and_its_directories_follow_the_profile(backend, account):
    hook = BatchHook(backend.connect(work_dir=f"{backend.directory}/$PROJ/af", login_setup="module load slurm"))
    handle = backend.submit("touch made; echo $USER $LOGNAME", hook=hook)
    [status] = hook.wait([handle], timeout=120)
    assert status.state == "succeeded", status
    directory = Path(status.directory)
    assert backend.directory / "p/af" in directory.parents
    assert (directory / "stdout").read_text() == f"{account} {account}\n"
    assert [mode(each) for each in (backend.directory / "p", directory, directory / "made")] == [0o770, 0o770, 0o660]


@on("local")
def test_local_script_gets_the_login_environment(backend, account):
    (script := backend.directory / "job.sh").write_text("#!/bin/bash\n#SBATCH -o out\necho $PROJ\n")
    backend.run(script=str(script))
    assert ((backend.directory / "out").read_text(), mode(backend.directory / "out")) == ("p\n", 0o660)


@on("local", "htcondor-bindings")
def test_submit_files_get_the_login_environment_without_condor_submit_too(backend, account):
    handles = []
    for name, getenv in {"all": "true", "some": "PR*", "but": "!PROJ", "none": "false"}.items():
        (path := backend.directory / f"{name}.sub").write_text(
            f"executable = /bin/sh\narguments = \"-c 'echo $ENV(PROJ)/$PROJ'\"\n"
            f"getenv = {getenv}\noutput = {name}.out\nqueue\n"
        )
        handles.append(backend.submit(submit_file=str(path)))
    backend.hook.wait(handles, timeout=60)
    seen = {path.stem: path.read_text().strip() for path in backend.directory.glob("*.out")}
    assert seen == {"all": "p/p", "some": "p/p", "but": "p/", "none": "p/"}


@on("slurm-ssh")
def test_differences_from_bare_sbatch_are_warned_of(backend, monkeypatch):
    monkeypatch.setattr(BatchHook, "log", log := Mock())
    (script := backend.directory / "job.sh").write_text("#!/bin/bash\ngrep ERROR slurm-$SLURM_JOB_ID.out\n")
    with backend.site.profile("export SBATCH_TIMELIMIT=7 SBATCH_ACCOUNT=other"):
        backend.submit(script=str(script))
    warned = str(log.warning.call_args_list)
    assert "SBATCH_TIMELIMIT is ignored" in warned
    assert "SBATCH_ACCOUNT" not in warned
    assert "job.sh names slurm-ID.out" in warned


@on("local", "slurm-ssh")
def test_job_in_a_work_dir_that_was_taken_literally_still_finishes(backend, account, monkeypatch):
    async def literally(_, settings):
        return settings.work_dir

    hook, gate = BatchHook(backend.connect(work_dir=f"{backend.directory}/$PROJ")), backend.gate()
    with monkeypatch.context() as earlier_release:
        for module in (access, local_scheduler):
            earlier_release.setattr(module, "expand_work_dir", literally)
        handle = backend.submit(gate.command, hook=hook)
    assert "/$PROJ/" in handle["directory"]
    gate.open()
    assert hook.wait([handle], timeout=120)[0].state == "succeeded"


@contextlib.contextmanager
def noexec(backend):
    """A directory from which no job can run a program."""
    (directory := backend.directory / "noexec").mkdir()
    if backend.site is None:
        with mounted(directory, "noexec"):
            yield directory
        return
    backend.site.root("mount", "--bind", "-o", "noexec", directory, directory)
    try:
        yield directory
    finally:
        backend.site.root("umount", "--lazy", directory)


@on("local", "slurm-ssh")
def test_scripts_run_from_a_noexec_work_dir(backend):
    texts = {
        "#!/bin/bash -e\nsrun echo $1; false; echo went on\n": (1, "a b\n"),
        "#! /usr/bin/env python3\nimport sys; print(sys.argv[1:])\n": (0, "['a b']\n"),
        "#!/bin/sh\nexec $0\n": (126, ""),  # shows that the mount does forbid it
    }
    with noexec(backend) as work_dir:
        hook, handles = BatchHook(backend.connect(work_dir=str(work_dir))), []
        for number, text in enumerate(texts):
            (script := backend.directory / f"{number}.sh").write_text(text)
            handles.append(backend.submit(hook=hook, script=str(script), args=["a b"]))
        ended = hook.wait(handles, timeout=120)
        assert [(each.exit_code, Path(each.stdout).read_text()) for each in ended] == list(texts.values())
