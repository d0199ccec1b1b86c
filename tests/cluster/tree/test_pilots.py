"""Items and nodes that run in pilots, on real schedulers."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from airflow.sdk import task

from airflow_provider_batch import InvalidInput, JobFailed, cluster_file
from airflow_provider_batch._model.pilots import Pilots
from airflow_provider_batch._tree.nodes import Stage
from tests.cluster.tree import piloted
from tests.testbed.backend import on
from tests.testbed.in_worker import Run
from tests.testbed.trees import Tree, array
from tests.testbed.waiting import is_gone, wait_for

TWO_BY_TWO = {"jobs": 2, "slots": 2}


def counted(backend, then="true"):
    """A command that notes each start of its item, and a function that gives the counts."""
    tally = backend.directory / "tally"
    command = f'echo "$BATCH_ITEM" >> {tally}; {then}'
    return command, lambda: Counter(tally.read_text().split() if tally.exists() else ())


def start_jobs_with(code, directory, monkeypatch):
    """Returns a `bash` that runs this in place of a local job's wrapper."""
    (directory / "bin").mkdir()
    bash = directory / "bin/bash"
    bash.write_text(f'#!/bin/sh\ncase "$*" in *run.sh*) {code} ;; esac\nexec /bin/bash "$@"\n')
    bash.chmod(0o755)
    monkeypatch.setenv("PATH", f"{bash.parent}:{os.environ['PATH']}")
    return bash


@on("local", "slurm-ssh", "slurm-rest", "htcondor")
def test_many_items_take_one_submission_and_few_files(backend):
    command, starts = counted(backend, 'echo "out $BATCH_ITEM"; echo "[$BATCH_INDEX,\n$BATCH_ITEM]" > "$BATCH_RESULT"')
    row = Run(backend.conn_id).array("many", command, list(range(1, 1501)), pilots=TWO_BY_TWO, memory="50M")
    assert row.value == [[index, index + 1] for index in range(1500)]
    assert set(starts().values()) == {1}
    assert row.log.text.count("Submitted") == 1
    files = [each for each in backend.directory.glob("work/trees/**/*") if each.is_file()]
    assert len(files) < 150
    assert "==> #7, stdout <==\nout 8\n" in "".join(each.read_text() for each in files if each.match("output.*"))
    assert backend.hook.jobs() == []


@on("local", "slurm")
def test_item_ends_as_it_would_in_a_job_and_harms_no_other(backend):
    lingering = backend.directory / "lingering"
    items = {
        "echo boom >&2; exit 3": "failed with exit code 3 .* boom",
        "exit 137": "failed with exit code 137",
        "kill -- -$$": "was killed by SIGTERM",
        "kill -INT $$": "was killed by SIGINT",
        "kill -SEGV $$": "was killed by SIGSEGV",
        'echo "{" > "$BATCH_RESULT"': r"did not keep\) is not JSON",
        "trap '' TERM; sleep 100": "ran out of time .*time limit 2 s",
    }
    fine = {
        "exit 9": None,
        'cat; wc -c > "$BATCH_RESULT"': 0,
        f"sleep 100 & echo $! > {lingering}": None,
        "head -c 50M /dev/zero": None,
        """printf '"%s"' $(head -c 30000 /dev/zero | tr '\\0' x) > "$BATCH_RESULT" """: "x" * 30000,
        "mkdir .hidden; cd /; set -e": None,
        'ls -A | wc -l > "$BATCH_RESULT"': 3,
    }
    spec = {"walltime": "2s", "exit_codes": {9: "skip"}}
    tree = Tree(backend.conn_id, array('eval "$BATCH_ITEM"', [*items, *fine], spec, pilots=Pilots(1, 2)))
    state = tree.drive().state
    assert list(state.failed) and len(state.failed) == len(items), tree.log.text
    for node, words in zip(state.nodes[1:], items.values(), strict=False):
        assert re.search(words, node.failure.message)
    results = tree.with_journal(lambda journal: journal.result())
    assert results[len(items) :] == list(fine.values())
    assert len(state.packing.pilots) == 1
    assert backend.site or is_gone(int(lingering.read_text()))


@on("local", "slurm")
@pytest.mark.parametrize("leaves_its_group", ["setsid", "timeout 100", None], ids=["setsid", "timeout", "function"])
def test_what_an_item_leaves_running_does_not_reach_the_next(backend, leaves_its_group):
    lock = backend.directory / "lock"
    stray = f"flock {lock} bash -c 'touch {lock}.held; sleep 100'"
    first = f"{leaves_its_group or ''} {stray} & until [ -e {lock}.held ]; do sleep 0.01; done"
    items, run = [first, f"flock -n {lock} true"], Run(backend.conn_id)
    if leaves_its_group:
        assert run.array("items", 'eval "$BATCH_ITEM"', items, pilots=1).value == [None, None]
    else:
        assert run.call(task.batch_array(pilots=1), piloted.in_a_session, items).value == [0, 0]


@on("local")
def test_item_that_gets_the_process_id_of_an_ended_process_keeps_its_exit_code(backend, tmp_path, monkeypatch):
    """In a long run the ids wrap around. Here each item chooses that of the next, in a namespace of the pilot's own."""
    apart = "unshare --user --map-root-user --pid --fork --mount-proc"
    if subprocess.run(f"{apart} true", shell=True, check=False).returncode:
        pytest.skip("This machine allows no namespaces")
    start_jobs_with(f'exec {apart} /bin/bash "$@"', tmp_path, monkeypatch)
    command = 'echo "$BATCH_ITEM" > /proc/sys/kernel/ns_last_pid'
    assert Run(backend.connect()).array("items", command, list(range(1, 80)), pilots=1).value == [None] * 79


@on("local", "htcondor")
def test_products_inputs_and_reuse_with_and_without_a_shared_file_system(backend, tmp_path):
    conn_id = backend.connect(**{"file_transfer": True} if backend.site else {})
    (tmp_path / "suffix").write_text("!")
    for name in "abc":
        (backend.directory / name).write_text(name)

    def run():
        items = [cluster_file(backend.directory / name) for name in "abc"]
        given = {"inputs": {str(tmp_path / "suffix"): "in/"}, "produces": "out", "reuse": True, "pilots": 2}
        return Run(conn_id).array("join", 'cat "$BATCH_ITEM" in/suffix > out', items, **given)

    first = run()
    assert [Path(each["path"]).read_text() for each in first.value] == ["a!", "b!", "c!"]
    (backend.directory / "b").write_text("x")
    second = run()
    assert [Path(each["path"]).read_text() for each in second.value] == ["a!", "x!", "c!"]
    assert [new == old for new, old in zip(second.value, first.value, strict=True)] == [True, False, True]


@on("local")
def test_functions_fork_from_one_python_and_cannot_tell(backend):
    run, decorator = Run(backend.conn_id), task.batch_array(pilots=1, python=sys.executable, walltime="3s")
    *looks, written = run.call(decorator, piloted.look, ["a", "home", "b", "writes"]).value
    assert [(each["index"], each["calls"], each["stdin"]) for each in looks] == [(index, 1, "") for index in "012"]
    assert (len({each["parent"] for each in looks}), looks[1]["home"]) == (1, True)
    assert len({number for each in looks for number in each["drawn"]}) == 6
    assert Path(written["path"]).exists()
    with pytest.raises(JobFailed, match=r"(?s)2 of 3 items failed.*piloted.py.*ValueError: no good.*ran out of time"):
        Run(backend.conn_id).call(decorator, piloted.look, ["raises", "hangs", "a"])
    with pytest.raises(JobFailed, match="setup failed with exit code 1"):
        Run(backend.conn_id).call(task.batch_array(pilots=1, setup="false"), piloted.look, ["a"])


@on("local", "slurm", "htcondor")
def test_tree_waits_in_the_queue_once_but_for_a_node_that_is_too_large(backend):
    run = Run(backend.conn_id)
    row = run.tree("sum", root=piloted.split, args=[3], pilots=TWO_BY_TWO)
    assert (row.value, row.log.text.count("Submitted")) == (8, 1)
    small, large = run.tree("large", root=piloted.with_a_large_child, pilots=1, memory="200M").value
    assert ("." in small, "." in large) == (True, False)


@on("htcondor")
def test_tree_runs_in_fixed_shares_without_a_shared_file_system(backend):
    assert Run(backend.connect(file_transfer=True)).tree("sum", root=piloted.split, args=[1], pilots=2).value == 2


@on("slurm", "htcondor")
def test_each_slot_sees_only_its_own_gpu(backend):
    mark = backend.directory / "running"
    both_run = f"touch {mark}.$BATCH_ITEM; until [ -e {mark}.$((1 - BATCH_ITEM)) ]; do sleep 0.1; done"
    command = f'{both_run}; echo "\\"${{_CONDOR_AssignedGPUs:-$CUDA_VISIBLE_DEVICES}}\\"" > "$BATCH_RESULT"'
    given = {"gpus": "a100:1", "pilots": {"slots": 2}, **({"partition": "gpu"} if backend.kind == "slurm" else {})}
    seen = Run(backend.conn_id).array("items", command, [0, 1], walltime="1m", **given).value
    assert len(set(seen)) == 2
    assert all(re.fullmatch(r"[\w-]+", each) for each in seen)


def at_a_gate(backend, pilots, gated="5", items=12, **spec):
    """An array whose item ``gated`` waits, and notes if it ever runs in two places."""
    gate, lock = backend.gate(), backend.directory / "lock"
    wait = f"exec 9>> {lock}; flock -n 9 || echo twice >&9; echo $$ > {lock}.pid; {gate.command}"
    command, starts = counted(backend, f'[ "$BATCH_ITEM" != {gated} ] || {{ {wait}; }}')
    tree = Tree(backend.conn_id, array(command, range(items), spec, pilots=pilots))
    tree.drive(until=lambda state: gate.starts and state.counts[Stage.COMMITTED] >= int(gated))
    return tree, gate, starts, lock


def assert_only_the_gated_item_ran_again(tree, gate, starts, lock):
    tree.drive(until=lambda _: gate.starts == 2)
    gate.open()
    state = tree.drive().state
    assert state.is_done, tree.log.text
    assert starts() == Counter(map(str, [*range(12), 5]))
    assert (lock.read_text(), sum(node.failures for node in state.nodes)) == ("", 0)


@on("local", "slurm", "htcondor")
@pytest.mark.parametrize("fault", ["cancel", "requeue", "clear"])
def test_pilot_that_is_ended_in_mid_chunk_costs_only_the_running_item_a_start(backend, fault):
    tree, *rest = at_a_gate(backend, Pilots(1, 1))
    [handle] = backend.hook.jobs()
    if fault == "clear":
        tree.stop()
        tree.clear()
    elif fault == "cancel" or not backend.site:
        backend.hook.cancel([handle])
    else:
        backend.site.user(
            *(["scontrol", "requeue"] if backend.kind == "slurm" else ["condor_vacate_job"]), handle["job_id"]
        )
    assert_only_the_gated_item_ran_again(tree, *rest)


@on("local")
def test_item_does_not_outlive_a_slot_that_is_killed(backend):
    tree, gate, starts, lock = at_a_gate(backend, Pilots(1, 1))
    item = int(Path(f"{lock}.pid").read_text())
    os.kill(int(Path(f"/proc/{item}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGKILL)
    wait_for(lambda: is_gone(item))
    assert_only_the_gated_item_ran_again(tree, gate, starts, lock)


@on("local")
def test_chunk_of_a_slot_that_has_died_is_handed_on_while_the_others_are_idle(backend):
    once = backend.directory / "once"
    command = f'if [ "$BATCH_ITEM" = 0 ] && mkdir {once}; then kill -9 $PPID; sleep 100; fi'
    tree = Tree(backend.conn_id, array(command, range(4), pilots=Pilots(1, 2, idle=timedelta(hours=1))))
    state = tree.drive().state
    assert (state.is_done, state.packing.interrupted) == (True, {1})


@on("local")
def test_slot_that_has_been_idle_takes_no_node_that_would_outlast_its_pilot(backend):
    child = json.dumps({"child": {"command": 'echo "\\"${BATCH_DIR%/*}\\"" > "$BATCH_RESULT"'}})
    compare = json.dumps({"follow_on": {"command": 'cp "$BATCH_CHILD_RESULTS" "$BATCH_RESULT"'}})
    first = backend.directory / "first"
    spawn = f'printf "%s\\n" {shlex.join([child, child, compare])} > "$BATCH_SPAWN"'
    root = f'echo "${{BATCH_DIR%/*}}" > {first}; sleep 8; {spawn}'
    row = Run(backend.conn_id).tree("late", command=root, walltime="10s", pilots={"slots": 2, "walltime": "20s"})
    assert (len(row.value), first.read_text().strip() in row.value) == (2, False)


@on("local")
def test_setup_that_hangs_ends_a_function_at_its_walltime(backend):
    with pytest.raises(JobFailed, match="ran out of time"):
        Run(backend.conn_id).call(task.batch_array(pilots=1, setup="sleep 1000", walltime="1s"), piloted.exists, ["/"])


@on("local")
@pytest.mark.parametrize(
    "change",
    ["sed -i s/given/changed/ in", 'ln -sf "$OWN" "$BATCH_RESULT"', "touch left; touch -t 200001010000 ."],
    ids=["replaces an input", "links its result", "makes its directory look old"],
)
def test_item_finds_no_trace_of_the_one_before(backend, tmp_path, change):
    (tmp_path / "in").write_text("given")
    (own := backend.directory / "own").write_text("1")
    inputs = {str(tmp_path / "in"): "in"} if "sed" in change else None
    check = '[ ! -e left ] && [ ! -L "$BATCH_RESULT" ] && ! grep -s changed in'
    items = ["true", change, check, *["true"] * 9]
    row = Run(backend.conn_id).array(
        "items", 'eval "$BATCH_ITEM"', items, pilots=1, inputs=inputs, env={"OWN": str(own)}
    )
    assert (len(row.value), own.read_text()) == (12, "1")


@on("local")
def test_pilot_takes_no_item_that_would_outlast_it_and_is_replaced(backend):
    command, starts = counted(backend, "sleep 0.7")
    pilots = {"jobs": 1, "walltime": "9s"}
    row = Run(backend.conn_id).array("long", command, list(range(6)), pilots=pilots, walltime="2s")
    assert (row.log.text.count("Submitted") > 1, set(starts().values()), "cut short" in row.log.text) == (
        True,
        {1},
        False,
    )


@on("local", "slurm")
def test_item_whose_memory_ends_the_pilot_is_named_and_the_others_lose_nothing(backend):
    hog = "python3 -c 'import time; x = b\"x\" * 400_000_000; time.sleep(30)'"
    command = f'if [ "$BATCH_ITEM" = 1 ]; then {hog}; else sleep 2; fi'
    with pytest.raises(JobFailed, match=r"1 of 4 items failed.\n#1 1: .* ran out of memory"):
        Run(backend.conn_id).array("items", command, [0, 1, 2, 3], pilots={"slots": 2}, memory="60M")


@on("local")
def test_pilots_that_get_nothing_done_are_given_up_and_a_retry_goes_on(backend, tmp_path, monkeypatch):
    run = Run(backend.connect(), retries=1)
    blocker = start_jobs_with("echo no node >&2; exit 7", tmp_path, monkeypatch)
    with pytest.raises(JobFailed, match=r"No pilot gets any item done. The last: .* exit code 7 .* no node"):
        run.array("items", "true", [1, 2], pilots=1)
    blocker.unlink()
    assert run.rows["items"].log.text.count("Submitted") == 3
    assert run.rows["items"].run().value == [None, None]


@on("local")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"pilots": 0}, "at least 1"),
        ({"pilots": True}, "at least 1"),
        ({"pilots": {"slot": 2}}, "slot"),
        ({"pilots": {"slots": 5000}}, "limit of 1024"),
        ({"pilots": {"walltime": "1h"}, "walltime": "2h"}, "shorter than an item's"),
        ({"pilots": 1, "ntasks": 2}, "several nodes or tasks"),
        ({"pilots": 1, "options": {"mem-per-cpu": "1G"}}, "the option 'mem-per-cpu'"),
        ({"pilots": 1, "checkpoint": True}, "cannot be used with checkpoint"),
    ],
)
def test_bad_input_is_refused_before_anything_is_submitted(backend, arguments, words):
    with pytest.raises(InvalidInput, match=words):
        Run(backend.conn_id).array("items", "true", [1], **arguments)
    assert not list(backend.directory.glob("work/trees/*"))
