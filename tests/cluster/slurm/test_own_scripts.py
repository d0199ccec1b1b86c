"""A user's script does what it does under sbatch, and stays ours whatever it does to its own job."""

from pathlib import Path

import pytest

from tests.cluster.slurm.test_submitting import script
from tests.testbed.backend import on
from tests.testbed.waiting import wait_for

OWN_PATH = {
    "scontrol": "$(scontrol show job $SLURM_JOB_ID | awk -F= '/Command=/{print $2; exit}')",
    "squeue": "$(squeue -h -j $SLURM_JOB_ID -o %o | head -n 1)",
}


@pytest.mark.parametrize("size", [None, 2])
def test_job_that_rewrites_its_name_and_comment_is_followed_found_and_cancelled(client, site, shared_dir, size):
    options = {"output": f"{shared_dir}/%x-%A-%a.out", "job-name": "first"}
    handle = client.start("sleep 600", size=size, options=options)
    client.until(lambda status: status.state == "running", handle)
    site.user("scontrol", "update", f"JobId={handle.job_id}", "Comment=step3", "JobName=second")

    statuses = client.statuses(handle)
    assert [status.state for status in statuses] == ["running"] * len(handle.members)
    wait_for(lambda: all(Path(status.stdout).exists() for status in statuses))
    [found] = client.find(handle.key[:-4])
    assert (found.key, found.members) == (handle.key, handle.members)
    assert all(result.ok for result in client.cancel([found], "by its key"))
    assert {status.state for status in (*client.ended(handle), *client.recorded(handle))} == {"cancelled"}


def test_users_comment_is_left_alone(client, site):
    handle = client.held("true", options={"comment": '{"grace":90}'})
    assert site.user("squeue", "-h", "-j", handle.job_id, "-o", "%k").stdout == '{"grace":90}\n'
    assert [found.job_id for found in client.find(handle.key)] == [handle.job_id]


def test_script_is_named_after_its_file_and_so_waits_for_a_singleton_sent_by_hand(slurm, site, shared_dir):
    path = shared_dir / "nightly.sh"
    path.write_text(script("--dependency=singleton -o %x.out", body="echo $SLURM_JOB_NAME"))
    by_hand = site.user("sbatch", "--parsable", "--hold", str(path)).stdout.strip()
    handle = slurm.start(source=path.read_text(), path=path, cwd=shared_dir)
    assert slurm.until(lambda status: status.reason, handle)[0].reason == "Dependency"
    site.user("scancel", by_hand)
    assert slurm.ended(handle)[0].stdout == str(shared_dir / "nightly.sh.out")
    assert (shared_dir / "nightly.sh.out").read_text() == "nightly.sh\n"


@pytest.mark.parametrize(("tool", "option"), [("scontrol", "-n 1"), ("squeue", "--array=0-1")])
def test_script_finds_its_neighbours_through_its_command(slurm, shared_dir, tool, option):
    (shared_dir / "lib.sh").write_text("echo sourced\n")
    source = script(option, body=f'own={OWN_PATH[tool]}; . "$(dirname "$own")/lib.sh"; realpath "$own"')
    (path := shared_dir / "job.sh").write_text(source)
    rendered = slurm.prepare(source=source, path=path)
    handle = slurm.submit_held(rendered)
    slurm.release([handle])
    assert {Path(status.stdout).read_text() for status in slurm.ended(handle)} == {f"sourced\n{path}\n"}
    assert "realpath" in rendered.warnings[0]
    assert path.read_text() == source


def test_what_sbatch_warns_of_is_passed_on(slurm):
    slurm.held("true")
    assert slurm.warnings == []
    slurm.held(source=script("--nodes=2 --ntasks=1"))
    assert [*map(str.lower, slurm.warnings)] == [
        "sbatch: warning: can't run 1 processes on 2 nodes, setting nnodes to 1"
    ]


def test_request_that_no_node_can_meet_ends_at_once_and_names_the_largest(client):
    largest = "and the largest node of partition"
    expected = {
        client.start("true", cpus=20): f"it asks for 20 CPUs, {largest} main has 16 CPUs",
        client.start("true", cpus=17, size=2): f"it asks for 17 CPUs, {largest} main has 16 CPUs",
        client.start("true", memory="1T"): f"it asks for 1T of memory, {largest} main has 15.6G of memory",
        client.start("true", cpus=20, partition="main,short"): f"it asks for 20 CPUs, {largest} main,short has 16 CPUs",
        client.start("true", options={"ntasks-per-node": 20}): "its 20 tasks need 20 CPUs, and partition main has 16",
        client.start("true", nodes=3): "it needs 3 nodes, and partition main has 1",
    }
    for handle, words in expected.items():
        statuses = client.until(lambda status: status.reason, handle)
        assert {(status.hold, status.reason.partition(": ")[2]) for status in statuses} == {("permanent", words)}


def test_limit_of_one_partition_does_not_hold_a_job_that_names_another(client):
    handle = client.start("true", walltime="1h", partition="closed,short")
    [status] = client.until(lambda status: status.reason, handle)
    assert (status.state, status.reason) == ("queued", "PartitionTimeLimit")


def test_reason_to_wait_is_told_in_plain_words(client):
    depends = "it waits for the jobs that it depends on"
    expected = {
        client.start("true", walltime="5h", partition="short"): "partition short allows 10 min, and it asks for 5 h",
        client.start("true", partition="closed", size=2): "partition closed is closed, and starts no jobs",
        client.start("true", options={"dependency": f"afterok:{client.held('true').job_id}"}): depends,
    }
    for handle, words in expected.items():
        statuses = client.until(lambda status: status.reason, handle)
        assert {status.why for status in statuses} == {f"{words} ({statuses[0].reason})"}


def test_sparse_array_is_seen_and_cancelled_whole(client, site):
    indexes = [number * number for number in range(5, 31)]
    handle = client.held("true", options={"array": indexes})
    assert [status.state for status in client.statuses(handle)] == ["held"] * 26
    [found] = client.find(handle.key)
    assert found.members == handle.members
    client.cancel([found.only(found.members[1:])], "")
    assert [job for job in site.live_jobs("slurm") if job.startswith(f"{handle.job_id}_")] == [handle.members[0]]


@on("slurm-ssh")
def test_job_that_is_too_large_is_ended_without_waiting_for_held_timeout(backend):
    status = backend.run("true", cpus=20)
    assert (status.state, status.cause) == ("cancelled", "held")
    assert "it asks for 20 CPUs, and the largest node of partition main has 16 CPUs" in status.reason
