"""Tasks on several nodes, GPUs with a type, and options by connection type."""

from collections import Counter
from pathlib import Path

from airflow_provider_batch import BatchHook
from airflow_provider_batch._model.errors import SubmitRefused
from tests.testbed.backend import on

RANKS = "srun sh -c 'echo $SLURMD_NODENAME'"
DEVICES = "srun sh -c 'echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES'"
# Takes 100 MB and a second of CPU time, and stays for Slurm to measure that.
WORK = "import time\nheld = b'x' * 10**8\nwhile time.process_time() < 1: pass\ntime.sleep(2.5)"


def printed(status):
    assert status.state == "succeeded", Path(status.stderr).read_text()
    return sorted(Path(status.stdout).read_text().split())


def ranks_per_node(status):
    return sorted(Counter(printed(status)).values())


def test_srun_starts_the_ranks_as_they_were_laid_out(client):
    layouts = [
        ({"ntasks": 6, "cpus": 2}, [2, 2, 2]),
        ({"nodes": 2, "ntasks_per_node": 3}, [3, 3]),
        ({"ntasks": 3, "ntasks_per_node": 1}, [1, 1, 1]),
        ({"nodes": 2}, [1, 1]),
        ({"ntasks": 3, "ntasks_per_node": 2}, [1, 2]),
        ({"ntasks": 4, "ntasks_per_node": 2, "nodes": 3}, [1, 1, 2]),
        ({"ntasks_per_node": 2}, [2]),
        ({"ntasks": 4, "ntasks_per_node": 2, "sites": ["n2", "n3"]}, [2, 2]),
    ]
    ended = client.ended(*(client.start(RANKS, partition="gpu", **asked) for asked, _ in layouts))
    assert list(map(ranks_per_node, ended)) == [counts for _, counts in layouts]
    assert [(status.usage.node, status.requested.nodes) for status in (ended[0], ended[-1])] == [
        ("n[1-3]", 3),
        ("n[2-3]", 2),
    ]
    assert ended[0].requested.cpus == 2


def test_rank_that_fails_on_another_node_fails_the_job(slurm):
    [status] = slurm.ended(slurm.start("srun sh -c 'exit $((SLURM_NODEID * 3))'", partition="gpu", nodes=2))
    assert (status.state, status.exit_code) == ("failed", 3)


def test_cpu_time_is_that_of_all_ranks_and_memory_that_of_a_node(client):
    command = ["srun", "/usr/bin/python3", "-c", WORK]
    handle = client.start(command, partition="gpu", nodes=2, ntasks_per_node=2, memory="1G")
    for status in (*client.recorded(handle), *client.ended(handle)):
        assert (status.state, status.requested.memory) == ("succeeded", 1024)
        assert 3.9 < status.usage.cpu_time.total_seconds() < 7
        assert 2e8 < status.usage.peak_memory < 3e8


def test_gpus_are_of_the_type_asked_for(client):
    asked = [{"gpus": "a100:2"}, {"gpus": "v100:1"}, {"gpus": "a100:4", "nodes": 2}]
    pair, single, spread = client.ended(*(client.start(DEVICES, partition="gpu", **each) for each in asked))
    assert printed(pair) in (["n1:0,1"], ["n2:0,1"])
    assert (printed(single), printed(spread)) == (["n3:0"], ["n1:0,1", "n2:0,1"])
    assert [status.requested.arguments()["gpus"] for status in (pair, single, spread)] == [
        each["gpus"] for each in asked
    ]


def why_it_cannot_run(client, **asked):
    """Slurm refuses some requests at once, and finds out about others when they are released."""
    try:
        handle = client.start("true", **asked)
    except SubmitRefused as refusal:
        if not refusal.permanent:
            raise
        return str(refusal)
    [status] = client.until(lambda status: status.reason, handle)
    assert status.hold == "permanent", status.reason
    return status.reason


def test_request_that_no_nodes_can_meet_says_what_they_have(client, site):
    expected = [
        ({"gpus": "h100:1"}, "GPUs of type h100, and partition gpu has a100, v100"),
        ({"gpus": "a100:1", "partition": "main"}, "GPUs of type a100, and partition main has none with a type"),
        ({"gpus": 1, "partition": "main"}, "1 GPUs, and the largest node of partition main has 0 GPUs"),
        ({"gpus": "v100:2"}, "2 v100 GPUs, and the largest node of partition gpu has 1 v100 GPUs"),
        ({"gpus": "a100:3", "nodes": 1}, "3 a100 GPUs, and the largest node of partition gpu has 2 a100 GPUs"),
        ({"ntasks": 13}, "its 13 tasks need 13 CPUs, and partition gpu has 12"),
        ({"ntasks": 7, "cpus": 2}, "its 7 tasks need 14 CPUs, and partition gpu has 12"),
        ({"ntasks_per_node": 5}, "5 CPUs, and the largest node of partition gpu has 4 CPUs"),
    ]
    if site.slurm_release > (22, 5):  # which does not show that this takes four nodes
        expected.append(({"ntasks": 4, "ntasks_per_node": 1}, "it needs 4 nodes, and partition gpu has 3"))
    said = [(why_it_cannot_run(client, **{"partition": "gpu", **asked}), words) for asked, words in expected]
    assert [each for each in said if each[1] not in each[0]] == []


@on("slurm", "slurm-rest")
def test_defaults_fill_in_and_limits_cut(backend, capfd):
    defaults = {"partition": "gpu", "gpus": "v100:1", "ntasks": 2}
    hook = BatchHook(backend.connect(defaults=defaults, limits={"gpus": 1, "ntasks": 3, "ntasks_per_node": 3}))
    asked = [{}, {"gpus": "a100:2", "ntasks": 9, "ntasks_per_node": 9}, {"gpus": 0, "sites": "n1"}]
    handles = [backend.submit(DEVICES, hook=hook, **each) for each in asked]
    plain, cut, without = map(printed, hook.wait(handles, timeout=120))
    assert (plain, without) == (["n3:0"] * 2, ["n1:"] * 2)
    assert cut in (["n1:0"] * 3, ["n2:0"] * 3)
    log = capfd.readouterr().out
    assert all(f"{name} is above the connection's limit" in log for name in ("gpus of 2", "ntasks of 9", "node of 9"))


@on("slurm", "slurm-rest")
def test_only_the_options_for_slurm_reach_it(backend):
    of_the_site = {"slurm": {"account": "other", "partition": "closed"}, "htcondor": {"+Project": '"lab"'}}
    hook = BatchHook(backend.connect(defaults={"options": of_the_site}))
    options = {"time": 3, "nice": 4, "slurm": {"time": 5}, "htcondor": {"request_cpus": 2}}
    [status] = hook.status([backend.submit("true", hook=hook, options=options)])
    asked = status.requested
    assert (asked.account, asked.partition, asked.walltime.seconds, asked.priority) == ("other", "closed", 300, -4)


@on("slurm", "slurm-rest")
def test_resubmit_changes_the_tasks_of_a_waiting_job_and_the_gpus_of_an_ended_one(backend):
    held = {"partition": "gpu", "options": {"hold": True}}
    more, wider = backend.submit(RANKS, ntasks=2, **held), backend.submit(RANKS, **held)
    is_old = backend.site.slurm_release < (24, 11)
    ended = backend.submit(DEVICES, partition="gpu", gpus="a100:2")
    for fixed in ({"gpus": "v100:1"}, {"nodes": 3, "ntasks_per_node": 3}, *[{"ntasks": 6}] * is_old):
        [refused] = backend.hook.resubmit([more], **fixed)
        assert (refused.ok, "cannot be edited" in refused.detail) == (False, True)
    backend.hook.wait([ended], timeout=120)

    results = [
        *backend.hook.resubmit([more], ntasks=None if is_old else 6),
        *backend.hook.resubmit([wider], nodes=2),
        *backend.hook.resubmit([ended], gpus="v100:1", ntasks=2),
    ]
    assert [result.detail for result in results if not result.ok] == []
    more, wider, anew = backend.hook.wait([result.handle for result in results], timeout=120)
    assert (len(printed(more)), ranks_per_node(wider), printed(anew)) == (2 if is_old else 6, [1, 1], ["n3:0"] * 2)
