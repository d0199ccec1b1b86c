import json
import random
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._model.errors import InvalidInput, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._schedulers.slurm import directives


def script(*lines, body="true"):
    return "\n".join(["#!/bin/bash", *(f"#SBATCH {line}" for line in lines), body, ""])


def test_submitting_takes_one_request_and_leaves_the_job_held(slurm, site):
    rendered = slurm.prepare("true")
    before = site.slurm_rpcs()
    handle = slurm.submit_held(rendered)
    made = {name: count - before.get(name, 0) for name, count in site.slurm_rpcs().items() if "JOB" in name}
    assert {name: count for name, count in made.items() if count} == {"REQUEST_SUBMIT_BATCH_JOB": 1}
    [status] = slurm.statuses(handle)
    assert (status.state, status.hold, status.starts, handle.user_hold) == ("held", "person", 0, False)
    assert 0 <= status.submitted_at - handle.submitted_at < 60


def test_request_is_read_back_as_it_was_made(client):
    asked = {"cpus": 2, "memory": "2.5G", "nodes": 1, "partition": "short", "account": "other", "priority": -7}
    asked |= {"sites": "localhost"}
    handle = client.held("true", walltime=timedelta(seconds=29), options={"qos": "five_minutes"}, **asked)
    assert client.statuses(handle)[0].requested == Resources.parse({**asked, "walltime": "1m"})


def test_users_script_runs_unchanged(slurm, site, shared_dir):
    cwd = shared_dir / "100%j of it"
    (cwd / ("sub/new" if site.slurm_release < (23, 2) else "sub")).mkdir(parents=True)  # a newer one makes it
    source = (
        "#!/usr/bin/python3\n#SBATCH -J 'my job' --comment=mine --wait\n#SBATCH --array=1-7:3%2 -D sub\n"
        "#SBATCH -o new/%x-%2a.out\nimport json, os, sys\n"
        "print(json.dumps([sys.argv[1:], os.getcwd(), os.environ['SLURM_SUBMIT_DIR'], os.environ['BATCH_DIR']]))\n"
    )
    handle = slurm.start(source=source, cwd=cwd, args=["a b", "$x"])
    ended = slurm.ended(handle)
    assert [status.job_id for status in ended] == [f"{handle.job_id}_{index}" for index in (1, 4, 7)]
    assert {status.state for status in ended} == {"succeeded"}
    assert ended[1].stdout == ended[1].stderr == f"{cwd}/sub/new/my job-04.out"
    printed = json.loads(Path(ended[1].stdout).read_text())
    assert printed == [["a b", "$x"], f"{cwd}/sub", str(cwd), f"{handle.directory}/4"]


def test_output_reaches_directories_that_slurm_would_misread(client):
    handles = [client.start("echo out; echo err >&2", folder=name, size=2) for name in ("a%3A %j", "back\\slash")]
    assert {status.state for status in client.ended(*handles)} == {"succeeded"}
    for handle in handles:
        assert [Path(handle.directory, "1", name).read_text() for name in ("stdout", "stderr")] == ["out\n", "err\n"]


def test_callers_variables_neither_steer_the_commands_nor_reach_the_job(connect, site):
    hostile = (
        "SQUEUE_PARTITION=short SQUEUE_USERS=root SCANCEL_PARTITION=short SBATCH_WAIT=1 SBATCH_ARRAY_INX=0-3 "
        "SLURM_CLUSTERS=site SLURM_MEM_PER_CPU=100 SLURM_CPU_BIND=mask_cpu:0x8000 SLURM_TIME_FORMAT=relative "
        "TZ=America/New_York SECRET=hunter2 SBATCH_ACCOUNT=other SBATCH_PARTITION=closed"
    )
    slurm = connect(ssh=True, login_setup=f"export {hostile}", token=site.jwt)
    handle = slurm.start(source=script("--export=ALL,MINE=1 -p main", body="srun env"), memory="200M")
    waiting = slurm.held("true")
    assert slurm.cancel([waiting], "")[0].ok

    status, cancelled = slurm.ended(handle, waiting)
    assert (status.state, cancelled.state, handle.cluster) == ("succeeded", "cancelled", None)
    assert status.requested.account == "other"
    seen = Path(status.stdout).read_text()
    assert {"MINE=1", "HOME=/home/batch"} <= set(seen.splitlines())
    assert not [text for text in ("hunter2", site.jwt, "New_York", "SLURM_TIME_FORMAT", "0x8000") if text in seen]


def test_cluster_suffix_is_kept_and_used(slurm):
    handle = slurm.held(source=script("--clusters=site"))
    assert handle.cluster == "site"
    assert [(found.job_id, found.cluster) for found in slurm.find(handle.key)] == [(handle.job_id, "site")]
    assert slurm.release([handle])[0].ok
    assert slurm.ended(handle)[0].state == slurm.recorded(handle)[0].state == "succeeded"


def test_every_later_call_names_the_cluster_and_no_other_does(wrapped, tmp_path):
    log = f'echo "$real $*" >> {tmp_path}/calls'
    slurm = wrapped(sbatch="echo '4101;alpha'", squeue=log, sacct=log, scancel=log, scontrol=log)
    handles = slurm.held("true"), slurm.scheduler.handle_for("7")
    (tmp_path / "calls").unlink()
    for handle in handles:
        slurm.query([handle]), slurm.history([handle]), slurm.release([handle]), slurm.cancel([handle], "")
        calls = (tmp_path / "calls").read_text().splitlines()
        assert {call.split()[0] for call in calls} == {"squeue", "sacct", "scontrol", "scancel"}
        assert {"--clusters=alpha" in call for call in calls} == {handle.job_id == "4101"}
        (tmp_path / "calls").unlink()


def test_id_is_found_among_banners_and_warnings(wrapped):
    slurm = wrapped(
        sbatch="echo 'quota 82% of 500 GB used'; $real \"$@\"; echo bye; echo 'sbatch: error: busy, retrying' >&2"
    )
    assert slurm.statuses(slurm.held("true"))[0].state == "held"


@pytest.mark.parametrize(
    "ending",
    [
        "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1",
        "echo 'sbatch: error: Batch job submission failed: Unexpected message received' >&2; exit 1",
        "echo 12; echo 13",
        "exit 1",
    ],
)
def test_unclear_answer_is_an_outage_and_the_job_is_found_by_its_key(wrapped, ending):
    slurm = wrapped(sbatch=f'$real "$@" >/dev/null; {ending}')
    rendered = slurm.prepare("true", size=3)
    with pytest.raises(Outage):
        slurm.submit_held(rendered)
    [found] = slurm.find(rendered.submission.key)
    assert (found.key, len(found.members)) == (rendered.submission.key, 3)


def test_too_many_jobs_is_a_full_queue_and_too_long_a_job_is_refused_for_good(client, site):
    with pytest.raises(SubmitRefused, match="QOS policy") as refusal:
        client.held("true", walltime="10m", options={"qos": "five_minutes"})
    # Only sbatch tells the two apart. The other clients can be sure only while the user has no jobs.
    assert refusal.value.permanent or (client.scheduler.settings.client != "cli" and site.live_jobs("slurm"))
    for _ in range(2):
        client.held("true", options={"qos": "two_jobs"})
    with pytest.raises(QueueFull):
        client.held("true", options={"qos": "two_jobs"})


def test_sbatch_is_stopped_when_it_starts_to_retry_a_full_queue(wrapped, tmp_path):
    complaint = "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying"
    slurm = wrapped(sbatch=f"echo '{complaint}' >&2; sleep 30; touch {tmp_path}/retried")
    with pytest.raises(QueueFull, match="temporarily unable"):
        slurm.held("true")
    assert not (tmp_path / "retried").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"account": "nobody"}, "Invalid account"),
        ({"options": {"no-such-option": 1}}, "no-such-option"),
        ({"size": 1002}, "Invalid job array"),
    ],
)
def test_refusal_gives_slurms_words(slurm, arguments, words):
    with pytest.raises(SubmitRefused, match=words) as refusal:
        slurm.held("true", **arguments)
    assert refusal.value.permanent


def test_largest_array_is_the_sites(client):
    assert client.max_array_size() == 1001


def test_only_node_is_not_avoided(client):
    rendered = client.prepare("true", avoid_nodes=("localhost",))
    assert "--exclude" not in rendered.text
    assert "localhost failed before" in rendered.warnings[0]


def test_failed_node_is_avoided_and_any_of_the_sites_will_do(slurm, site):
    avoiding = slurm.prepare("true", partition="gpu", avoid_nodes=("n1",))
    assert ("--exclude=n1" in avoiding.text, avoiding.warnings) == (True, ())
    if site.slurm_release < (23, 2):
        with pytest.raises(SubmitRefused, match="cannot choose among the nodes named"):
            slurm.held("true", partition="gpu", sites=["n2", "n3"])
        return
    [status] = slurm.ended(slurm.start("true", partition="gpu", sites=["n2", "n3"]))
    assert (status.state, status.usage.node) in [("succeeded", "n2"), ("succeeded", "n3")]


def test_pbs_lines_count_but_lose_to_arguments(slurm):
    handle = slurm.held(source="#!/bin/sh\n#PBS -q short\n#PBS -l walltime=00:09:00\ntrue\n", walltime="3m")
    requested = slurm.statuses(handle)[0].requested
    assert (requested.partition, requested.walltime) == ("short", timedelta(minutes=3))


def test_directives_are_read_and_written_as_sbatch_reads_them(site):
    rng = random.Random(11)
    pieces = ["a", "b c", " ", "'", '"', "\\", "#", "=", "é", "$(x)", "\t", "%j", "-"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(1, 7))) for _ in range(60)]
    written = [directives.write("comment", f"x{text}") for text in texts[:20]]
    typed = [f"#SBATCH {rng.choice(['--comment=', '--comment ', '--comm='])}x{text}" for text in texts[20:]]
    # With -v, sbatch lists the options as it understood them.
    ask = r"""for line; do printf '#!/bin/sh\n%s\ntrue\n' "$line" | sbatch -v --test-only 2>&1; printf '\0'; done"""
    answers = site.user("bash", "-c", ask, "-", *written, *typed).stdout.split("\0")

    def theirs(answer):
        comments = [line.partition(" : ")[2] for line in answer.splitlines() if line.startswith("sbatch: comment ")]
        return comments[0] if comments else None

    def ours(line):
        try:
            return directives.parse(f"#!/bin/sh\n{line}\ntrue\n").options["comment"]
        except InvalidInput:
            return None

    assert [theirs(answer) for answer in answers[:20]] == [f"x{text}" for text in texts[:20]]
    assert {line: ours(line) for line in typed} == dict(zip(typed, map(theirs, answers[20:60]), strict=True))
