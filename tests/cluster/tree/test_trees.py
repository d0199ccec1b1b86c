import itertools
import json
import shlex
import subprocess
from pathlib import Path

from airflow_provider_batch._tree import lifecycle, report
from airflow_provider_batch._tree.nodes import Stage
from tests.cluster.tree import jobs
from tests.testbed.backend import on
from tests.testbed.trees import THIS, Tree, array, tree
from tests.testbed.waiting import wait_for

EVERYWHERE = ("local", "slurm", "slurm-ssh", "htcondor", "htcondor-ssh")


def spawning(*lines):
    return "printf '%s\\n' " + shlex.join(map(json.dumps, lines)) + ' >> "$BATCH_SPAWN"'


def child(command, **more):
    return {"child": {"command": command, **more}}


def most_at_once(trace):
    """From a file of lines with the CPUs that jobs took and gave back."""
    return max(itertools.accumulate(map(int, trace.read_text().split())))


@on(*EVERYWHERE)
def test_python_tree_returns_its_last_follow_on_and_removes_its_temp_dirs(backend):
    seen = backend.directory / "temp_dirs"
    subject = Tree(backend.conn_id, tree(jobs.add_up, [1, 2, 3], str(seen), python=("/usr/bin/python3",)))
    journal = subject.drive()

    assert journal.state.is_done, report.describe_failures(journal)
    assert journal.state.result == {"count": 3, "parts": [1, {"count": 2, "parts": [2, 3]}]}
    assert "splitting 3" in subject.log.text
    temp_dirs = seen.read_text().split()
    assert len(set(temp_dirs)) == 5
    assert not any(Path(each).exists() for each in temp_dirs)
    usage = report.statistics(journal.state)
    assert {name: (each["nodes"], each["retries"]) for name, each in usage.items()} == {
        "add_up": (5, 0),
        "total": (2, 0),
    }
    assert usage["total"]["peak_memory"] > 2**20


@on(*EVERYWHERE)
def test_array_gives_results_in_order_and_reruns_only_failed_items(backend):
    items = ["a b", "it's $(x)", "", {"n": [1, None]}, 2.5, "é\nline"]
    command = f"""
        echo "$BATCH_INDEX" >> {backend.directory}/starts
        if [ "$BATCH_INDEX" = 1 ] && mkdir {backend.directory}/failed-once; then exit 1; fi
        printf %s "$BATCH_ITEM" > item; echo "\\"$PWD/item\\"" > "$BATCH_RESULT"
    """
    journal = Tree(backend.conn_id, array(command, items, retries=1)).drive()

    assert journal.state.is_done, report.describe_failures(journal)
    seen = [Path(path).read_text() for path in journal.state.result]
    assert seen == ["a b", "it's $(x)", "", '{"n": [1, null]}', "2.5", "é\nline"]
    assert sorted((backend.directory / "starts").read_text().split()) == ["0", "1", "1", "2", "3", "4", "5"]


@on("local", "slurm", "htcondor")
def test_max_running_throttles_one_submission(backend):
    trace = backend.directory / "trace"
    command = f"echo 1 >> {trace}; sleep 0.5; echo -1 >> {trace}"
    journal = Tree(backend.conn_id, array(command, range(5), max_running=2)).drive()
    assert journal.state.result == [None] * 5
    assert most_at_once(trace) <= 2
    assert len(list(Path(journal.directory, "jobs").iterdir())) == 1


@on("slurm-ssh")
def test_large_array_takes_one_submission_per_max_array_size_and_is_cancelled_whole(backend):
    subject = Tree(backend.conn_id, array("true", range(1100), spec={"partition": "closed"}))
    journal = subject.drive(
        until=lambda state: not state.ready and all(each.released for each in state.submissions.values())
    )
    assert [len(submission.open) for submission in journal.state.submissions.values()] == [1001, 99]
    assert len(subject.log) < 10

    subject.stop()
    ours = {submission.handle.job_id for submission in journal.state.submissions.values()}
    wait_for(lambda: not ours & {job.split("_")[0] for job in backend.site.live_jobs("slurm")}, what="the cancel")


@on("slurm")
def test_array_larger_than_the_sites_cap_on_queued_jobs_is_fed_in_parts(backend):
    command = 'echo "$BATCH_ITEM" > "$BATCH_RESULT"'
    subject = Tree(backend.conn_id, array(command, range(4), spec={"options": {"qos": "two_jobs"}}))
    state = subject.drive().state
    assert state.result == [0, 1, 2, 3]
    assert state.totals["item"].retries == 0


@on("slurm")
def test_refused_array_fails_at_once_with_one_message(backend):
    journal = Tree(backend.conn_id, array("true", range(30), spec={"partition": "nope"}, retries=3)).drive()
    headline, refusal = report.describe_failures(journal).split("\n", 1)
    assert headline == "30 of 30 items failed."
    assert refusal.startswith("#0 0 and 29 more: Slurm did not take the job")
    assert report.is_hopeless(journal.state)


@on("local")
def test_failed_node_blocks_only_its_dependents_and_only_they_run_after_a_clear(backend):
    starts, mended = backend.directory / "starts", backend.directory / "mended"

    def counted(name, then="true"):
        return f"echo {name} >> {starts}; {then}"

    healthy = spawning(child(counted("leaf")), {"follow_on": {"command": counted("sibling-follow-on")}})
    root = spawning(
        child(counted("broken", f"echo 'no input' >&2; test -e {mended} && echo 7 > $BATCH_RESULT"), name="broken"),
        child(counted("sibling", healthy)),
        {"follow_on": {"command": counted("last", 'cp "$BATCH_CHILD_RESULTS" "$BATCH_RESULT"')}},
    )
    subject = Tree(backend.conn_id, tree(root, retries=1))
    failures = report.describe_failures(subject.drive())
    assert failures.startswith("1 of 6 nodes failed, and 1 that wait on them have not run.\n#1 broken: Local job")
    assert failures.endswith("stderr): no input")
    assert sorted(starts.read_text().split()) == ["broken", "broken", "leaf", "sibling", "sibling-follow-on"]

    starts.unlink()
    mended.touch()
    subject.clear()
    assert subject.drive().state.result == [7, None]
    assert starts.read_text().split() == ["broken", "last"]


@on("local")
def test_max_cpus_bounds_the_whole_tree_and_a_larger_node_fails_at_once(backend):
    trace = backend.directory / "trace"
    children = [child(f"echo {n} >> {trace}; sleep 0.3; echo -{n} >> {trace}", cpus=n) for n in (2, 2, 1, 3, 1, 4)]
    state = Tree(backend.conn_id, tree(spawning(*children), max_cpus=3)).drive().state
    assert most_at_once(trace) <= 3
    assert state.counts[Stage.COMMITTED] == 6
    [too_large] = state.failed.values()
    assert (too_large.attempts, too_large.failure.message) == (0, "It needs 4 CPUs, and the tree's max_cpus is 3.")


@on("local")
def test_runaway_tree_is_stopped_and_its_jobs_cancelled(backend):
    gate = backend.gate()
    root = spawning(child(gate.command), child(spawning(*[child("true")] * 5)))
    subject = Tree(backend.conn_id, tree(root, max_nodes=5))
    assert "would take it past max_nodes=5" in report.describe_failures(subject.drive())
    assert subject.with_journal(lambda journal: journal.site.scheduler.find("afb1:")) == []


@on("local")
def test_unusable_spawn_or_result_fails_its_node_by_name_without_retries(backend):
    root = spawning(
        child(spawning(child("true")) + '; echo "{oops" >> "$BATCH_SPAWN"'),
        child('echo oops > "$BATCH_RESULT"'),
        child('head -c 2000000 /dev/zero > "$BATCH_RESULT"'),
    )
    state = Tree(backend.conn_id, tree(root, retries=2)).drive().state
    spawn, result, large = (state.nodes[number] for number in (1, 2, 3))
    assert "line 2: it is not JSON" in spawn.failure.message
    assert "is not JSON" in result.failure.message
    assert "the limit is 1M" in large.failure.message
    assert [node.attempts for node in state.nodes] == [1, 1, 1, 1]


@on("local")
def test_python_node_says_what_went_wrong(backend):
    subject = Tree(backend.conn_id, tree(jobs.misbehave))
    raised, returned, passed = (node.failure.message for node in subject.drive().state.nodes[1:])
    assert "return 1 / 0" in raised
    assert raised.endswith("ZeroDivisionError: division by zero")
    assert "[#1 raises()] about to divide" in subject.log.text
    assert "the return value['found'][1] is neither JSON nor can it be pickled" in returned
    assert "argument data of tests.cluster.tree.jobs:raises is neither JSON nor" in passed


@on("local", "slurm")
def test_node_that_runs_out_of_memory_gets_more_and_its_sibling_does_not(backend):
    hog = "python3 -c 'import time; x = b\"x\" * (120 << 20); time.sleep(4)'"
    root = spawning(child(hog), child("true"))
    seed = tree(root, spec={"memory": "60M", "escalate": {"memory": 5}}, retries=1)
    state = Tree(backend.conn_id, seed).drive().state
    assert state.is_done
    assert [(node.attempts, node.request.resources.memory) for node in state.nodes] == [(1, 60), (2, 300), (1, 60)]


@on("htcondor")
def test_held_node_is_cancelled_after_held_timeout_and_reissued(backend):
    spec = {"held_timeout": 1, "options": {"on_exit_hold": "ExitCode =?= 7"}}
    subject = Tree(backend.conn_id, tree(f"! mkdir {backend.directory}/once || exit 7", spec=spec, retries=1))
    state = subject.drive().state
    assert (state.is_done, state.nodes[0].attempts) == (True, 2)
    assert "held longer than its held_timeout" in subject.log.text


@on("local")
def test_stopped_tree_fails_until_its_next_try_which_costs_no_retry(backend):
    gate = backend.gate()
    subject = Tree(backend.conn_id, tree(gate.command))
    subject.drive(until=lambda _: gate.starts == 1)
    subject.stop()
    assert "its task was stopped" in report.describe_failures(subject.drive())
    gate.open()
    subject.clear()
    assert subject.drive().state.is_done
    assert gate.starts == 2


@on("local")
def test_report_of_all_logs_stays_within_the_log_limit(backend):
    subject = Tree(backend.conn_id, tree(spawning(child("echo first"), child("echo second >&2"))))
    subject.drive()
    subject.log.clear()
    subject.with_journal(lambda journal: report.log_all_output(journal, subject.log))
    assert [line.splitlines()[-1] for line in subject.log] == ["first", "second"]

    subject.log.clear()
    subject.settings = subject.settings.model_copy(update={"log_limit": 8 / 2**20})
    subject.with_journal(lambda journal: report.log_all_output(journal, subject.log))
    assert subject.log[0].endswith("first")
    assert "log_limit is reached" in subject.log[1]


@on("local")
def test_empty_array_gives_an_empty_list_and_no_job(backend):
    journal = Tree(backend.conn_id, array("true", [])).drive()
    assert (journal.state.is_done, journal.state.result) == (True, [])
    assert not Path(journal.directory, "jobs").exists()


@on("local")
def test_items_that_wait_for_their_turn_do_not_meet_queue_timeout(backend):
    seed = array("sleep 1.5", range(4), spec={"queue_timeout": 3}, max_running=1)
    assert Tree(backend.conn_id, seed).drive().state.is_done


@on("local")
def test_node_that_is_started_again_after_its_success_does_nothing(backend):
    gate = backend.gate()
    gate.open()
    [node] = Tree(backend.conn_id, tree(gate.command)).drive().state.nodes
    subprocess.run(["bash", f"{node.directory}/.batch/run.sh"], check=True)
    assert gate.starts == 1


@on("local")
def test_closing_a_tree_cancels_its_jobs_and_returns_when_they_are_gone(backend):
    gate = backend.gate()
    subject = Tree(backend.conn_id, tree(gate.command))
    subject.drive(until=lambda _: gate.starts == 1)
    subject.with_journal(lambda journal: lifecycle.see_gone(journal.site, journal.directory, THIS, subject.log))
    assert subject.with_journal(lambda journal: journal.site.scheduler.find("afb1:")) == []
    assert "started afresh" in report.describe_failures(subject.drive())
    assert gate.starts == 1
