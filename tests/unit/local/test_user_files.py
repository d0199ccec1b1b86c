"""What the real schedulers cannot judge: our precedence, limits, warnings and messages, and the scratch directory."""

import sys
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Cause, Hold
from airflow_provider_batch._schedulers.htcondor import quoting
from airflow_provider_batch._schedulers.local import submit_expansion
from airflow_provider_batch._schedulers.local.submit_file import arguments
from tests.unit.local.backend import Backend, until

SHELL = "executable = /bin/sh\ntransfer_executable = false\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def save(project):
    def save(text, name="job.sub"):
        (project / name).write_text(text)
        return str(project / name)

    return save


def running(command, rest="queue"):
    return f"{SHELL}arguments = \"-c '{command}'\"\n{rest}\n"


def output_of(status):
    return Path(status.stdout).read_text()


def test_job_sees_only_transferred_files_by_default_and_its_scratch_is_removed(backend, save):
    save("", "sent"), save("", "forgotten")
    file = save(running("echo $_CONDOR_SCRATCH_DIR; ls", "transfer_input_files = sent\nqueue"))
    scratch, *listing = output_of(backend.run(submit_file=file)).splitlines()
    assert listing == ["sent"]
    assert not Path(scratch).exists()


def test_scratch_is_kept_on_request_and_never_reused(backend, save, tmp_path):
    spec = {"submit_file": save(running("mkdir work; exit 1")), "options": {"scratch": str(tmp_path / "kept")}}
    assert backend.rendered(**spec).warnings == ()
    first, second = backend.held(**spec), backend.held(**spec)
    backend.release([first])
    assert backend.wait(first)[0].exit_code == 1
    with pytest.raises(InvalidInput, match="must be new or empty"):
        backend.rendered(**spec)
    backend.release([second])
    until(lambda: backend.statuses(second)[0].hold is Hold.PERMANENT)
    assert [path.name for path in (tmp_path / "kept").iterdir()] == ["work"]


def test_each_of_several_jobs_keeps_its_own_scratch(backend, save, project):
    file = save(running("touch made$(Process)", "queue 2"))
    backend.wait(backend.start(submit_file=file, options={"scratch": "kept"}))
    assert sorted(str(path.relative_to(project)) for path in project.glob("kept/*/*")) == [
        "kept/0/made0",
        "kept/1/made1",
    ]


def test_job_held_for_a_missing_input_runs_when_that_is_mended(backend, save):
    handle = backend.start(submit_file=save(running("cat late", "transfer_input_files = late\nqueue")))
    until(lambda: backend.statuses(handle)[0].hold is Hold.PERMANENT)
    assert "project/late" in backend.statuses(handle)[0].reason
    save("here", "late")
    backend.release([handle])
    (status,) = backend.wait(handle)
    assert (status.state, status.reason, output_of(status)) == ("succeeded", "", "here")


def test_missing_output_is_named_with_the_exit_code(backend, save):
    handle = backend.start(submit_file=save(running("exit 2", "transfer_output_files = result.dat\nqueue")))
    until(lambda: backend.statuses(handle)[0].hold is Hold.PERMANENT)
    assert "result.dat: No such file or directory. The job had exited with code 2" in backend.statuses(handle)[0].reason


def test_limits_in_files_are_enforced(backend, save):
    greedy = f"{sys.executable} -c 'import time; x = b\"x\" * 10**8; time.sleep(600)'"
    script = save(f"#!/bin/sh\n#SBATCH --mem=50\n{greedy}\n", "job.sh")
    assert backend.run(script=script).cause is Cause.OUT_OF_MEMORY
    limited = "executable = job.sh\nrequest_memory = 50MB\ntransfer_output_files = never\nqueue\n"
    assert backend.run(submit_file=save(limited)).cause is Cause.OUT_OF_MEMORY
    assert (
        backend.run(submit_file=save(running("sleep 600", "allowed_job_duration = 1\nqueue"))).cause is Cause.WALLTIME
    )
    assert backend.run(script=save("#!/bin/sh\nsleep 600\n", "job.sh"), walltime="1s").cause is Cause.WALLTIME


@pytest.mark.parametrize(
    ("extra", "line", "spec", "memory"),
    [
        ({}, "", {}, 2000),
        ({"limits": {"memory": 900}}, "", {}, 900),
        ({"defaults": {"options": {"request_memory": 50}}}, "", {}, 50),
        ({"defaults": {"memory": 100, "options": {"request_memory": 50}}}, "", {}, 100),
        ({"defaults": {"memory": 100, "options": {"request_memory": 50}}}, "RequestMemory = 200", {}, 200),
        ({}, "+RequestMemory = 200", {"options": {"request_memory": "300M"}}, 300),
        ({}, "request_memory = 200", {"options": {"request_memory": 300}, "memory": 400}, 400),
        ({"limits": {"memory": 900}}, "request_memory = 1 GB", {}, 900),
        ({}, "request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage * 2, 512)", {}, 512),
    ],
)
def test_strongest_source_of_memory_wins_for_a_submit_file(tmp_path, save, extra, line, spec, memory):
    backend = Backend(tmp_path / "work", **extra)
    handle = backend.held(submit_file=save(f"{SHELL}{line}\nqueue\n"), **spec)
    assert backend.statuses(handle)[0].requested.memory == memory


def test_strongest_source_wins_for_a_script_within_the_limits(tmp_path, save):
    backend = Backend(tmp_path / "work", defaults={"memory": "1G", "walltime": "9h"}, limits={"cpus": 3})
    script = save("#!/bin/sh\n#SBATCH -c 2 --mem-per-cpu=100 -t 5\n", "job.sh")
    handle = backend.held(script=script, options={"time": 10, "cpus-per-task": 1}, cpus=8)
    assert backend.statuses(handle)[0].requested == Resources(cpus=3, memory=300, walltime=timedelta(minutes=10))


def test_macros_and_env_beat_the_file_and_stay_text(backend, save, monkeypatch):
    monkeypatch.setenv("WORKER_SECRET", "leaked")
    rest = 'run = 1\ngetenv = true\nenvironment = "A=file B=$(run) C=$ENV(WORKER_SECRET:none)"\nqueue'
    file = save(running("echo $A $B $C $WORKER_SECRET", rest))
    status = backend.run(submit_file=file, macros={"run": "$(Process)"}, env={"A": "$(argument)"})
    assert output_of(status) == "$(argument) $(Process) none\n"


def test_none_as_a_scripts_file_is_no_file(backend, save, project):
    script = save("#!/bin/sh\n#SBATCH -i none -o none -e NONE\ncat; echo out; echo err >&2\n", "job.sh")
    assert backend.run(script=script).state == "succeeded"
    assert [path.name for path in project.iterdir()] == ["job.sh"]


@pytest.mark.parametrize("option", ["output", "error"])
def test_script_with_an_empty_file_name_fails_to_launch(backend, save, option):
    assert backend.run(script=save(f"#!/bin/sh\n#SBATCH --{option}=\n", "job.sh")).cause is Cause.LAUNCH


def test_hold_in_a_file_is_the_users(backend, save):
    assert backend.held(submit_file=save(f"{SHELL}hold = True\nqueue\n")).user_hold
    assert backend.held(script=save("#!/bin/sh\n#SBATCH -H\n", "job.sh")).user_hold
    assert not backend.held(submit_file=save(f"{SHELL}hold = false\nqueue\n")).user_hold


def test_unsupported_directives_are_named_in_one_warning(backend, save):
    file = save(f'{SHELL}n = 2\nlog = x\n+JobFlavour = "workday"\nrequest_memroy = 1\nuniverse = docker\nqueue $(n)\n')
    (warning,) = backend.rendered(submit_file=file).warnings
    assert set(warning.removeprefix("The local backend ignores ").split(", ")) == {
        *("log", "+JobFlavour", "request_memroy", "universe = docker")
    }
    script = save("#!/bin/sh\n#SBATCH -N1 -p gpu --gres=gpu:1\n#SBATCH --mail-type=END\n", "job.sh")
    assert backend.rendered(script=script).warnings == ("The local backend ignores --partition, --gres, --mail-type",)


def test_only_the_queue_in_the_branch_taken_counts(backend, save):
    file = save(f"{SHELL}if defined many\nqueue 3\nelse\nqueue 1\nendif\n")
    assert [len(backend.held(submit_file=file, macros=macros).members) for macros in ({}, {"many": 1})] == [1, 3]


def test_command_that_lists_items_runs_once_beside_the_file(backend, save, project):
    save("echo ran >> runs; echo a; echo b", "list.sh")
    assert backend.held(submit_file=save(f"{SHELL}queue x from sh list.sh |\n")).members == ("1.0", "1.1")
    assert (project / "runs").read_text() == "ran\n"


def test_users_python_files_beside_a_submit_file_are_not_imported(backend, save, project):
    save("raise SystemExit(1)", "json.py")
    assert output_of(backend.run(submit_file=save(running("echo $ENV(PWD)")))) == f"{project}\n"


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n"])
def test_items_as_people_save_them_make_the_same_jobs(backend, save, project, ending):
    (project / "items.csv").write_bytes("a,1\n\nb\t2 3\n\n".replace("\n", ending).encode("utf-8-sig"))
    file = save(running("echo $(x)/$(y)", "queue x, y from items.csv"))
    assert "line 4: blank lines" in backend.rendered(submit_file=file).warnings[0]
    assert list(map(output_of, backend.wait(backend.start(submit_file=file)))) == ["a/1\n", "b/2 3\n"]


def test_comment_that_becomes_part_of_a_value_is_warned_of(backend, save):
    (warning,) = backend.rendered(submit_file=save(f"{SHELL}output = out # the log\nqueue\n")).warnings
    assert "job.sub, line 3: output: the # and what follows are part of the value" in warning


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "has no queue statement"),
        ("# why\nrequest memory 2\nqueue", "line 4: expected name = value"),
        (
            "request_memory = 2GB # plenty\nqueue",
            "line 3: request_memory: it must be a number.*# starts a comment only",
        ),
        ("queue 3 # jobs", "line 3: queue takes a number of jobs"),
        ('arguments = say "hi"\nqueue', "line 3: arguments: a double quote must be"),
        ("environment = A\nqueue", "line 3: environment: each entry must be NAME=value"),
        ("arguments = $$(OpSys)\nqueue", "line 3: arguments: .* cannot do"),
        ("arguments = $INT(nothing)\nqueue", r"line 4: \$INT\(nothing\) is not a number"),
        ("transfer_input_files = osdf:///a\nqueue", "not osdf:// addresses"),
        ("should_transfer_files = NO\ntransfer_input_files = a\nqueue", "line 3: should_transfer_files: it is NO"),
        ("include : absent\nqueue", "line 4: HTCondor cannot read"),
        ("queue x from absent.txt", "line 3: .*absent.txt"),
        ("queue x matching *.none", "queues no job"),
        ("queue 100001", "100001 jobs, and the limit is 100000"),
    ],
)
def test_bad_submit_file_is_refused_with_its_line_and_cause(backend, save, rest, message):
    with pytest.raises(InvalidInput, match=rf"job\.sub.*{message}"):
        backend.rendered(submit_file=save(f"{SHELL}{rest}\n"))


def test_macros_that_refer_to_each_other_do_not_hang_us(backend, save, monkeypatch):
    monkeypatch.setattr(submit_expansion, "TIME_LIMIT", 1)
    with pytest.raises(InvalidInput, match="macros that refer to each other"):
        backend.rendered(submit_file=save(f"{SHELL}a = $(b)\nb = $(a)\narguments = $(a)\nqueue\n"))


def test_missing_bindings_are_named(backend, save, monkeypatch):
    monkeypatch.setitem(sys.modules, "htcondor2", None)
    with pytest.raises(InvalidInput, match=r"airflow-provider-batch\[htcondor\]"):
        backend.rendered(submit_file=save(f"{SHELL}queue\n"))


def test_dag_file_is_refused(backend, save):
    with pytest.raises(InvalidInput, match="dag_file needs an HTCondor connection"):
        backend.rendered(dag_file=save("JOB a a.sub\n", "flow.dag"))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(alphabet="ab \t'\"\\$(;é", max_size=6).filter(lambda word: "$$(" not in word), max_size=4))
def test_arguments_are_read_as_they_are_written_for_a_pool(words):
    assert arguments(f'"{quoting.words(words, "A word")}"') == words
