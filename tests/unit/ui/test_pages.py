import asyncio
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest
from airflow.sdk.log import mask_secret

from airflow_provider_batch import cluster_file
from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.rules import Verdict
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch._model.status import Cause, JobStatus, State, Usage
from airflow_provider_batch._model.units import MIB
from airflow_provider_batch._site.control import name_of
from airflow_provider_batch._tree.driver import Driver
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch.links.batch import site_page, task_instance_path
from airflow_provider_batch.ui._gauges import gauges, suggest
from airflow_provider_batch.ui._masking import without_environment
from airflow_provider_batch.ui._sharing import Recent
from airflow_provider_batch.ui._texts import SHOWN_BYTES
from tests.testbed.trees import THIS, Transcript, array, tree

HOUR = timedelta(hours=1)
LONG_SECRET = "hunter2" * 10


def texts(page):
    return {each["name"]: each["text"] for each in page["job"]["texts"]}


def test_env_values_and_airflows_secrets_are_masked_everywhere(view):
    mask_secret("known-to-airflow")
    command = 'echo "$KEY" known-to-airflow; echo "$KEY" >&2; exit 1'
    view.submit("task", command, env={"KEY": "first line\nsecond line"}, wait=True)
    response = view.state()
    assert texts(response.json())["stdout"] == "***\n*** ***\n"
    assert re.fullmatch(r"Local job \d+ failed with exit code 1 [^/]*\. \*\*\*", response.json()["job"]["why"])
    for secret in ("first line", "second line", "known-to-airflow"):
        assert secret not in response.text


@pytest.mark.parametrize(
    ("verdict", "state", "why"),
    [(Verdict.CONTINUE, "checkpointed", ""), (Verdict.RETRY, "failed", "The task's words.")],
)
def test_link_that_asks_to_be_continued_is_no_failure_unless_its_chain_ends_there(view, verdict, state, why):
    attempt = view.submit("task", "exit 85", checkpoint=True, wait=True)
    outcome = replace(attempt.outcome, verdict=verdict, message="The task's words.")
    view.entries[Owner("ours", "run", "task")] = replace(attempt, outcome=outcome)
    job = view.state().json()["job"]
    assert (job["state"], job["why"], job["actions"]) == (state, why, [])


def test_secret_is_masked_in_the_quoted_forms_that_a_script_has_it_in(view):
    secret = 'don\'t "tell"'
    view.submit("task", ["echo", secret], env={"KEY": secret}, wait=True)
    assert "tell" not in view.state().text


@pytest.mark.parametrize(
    ("secret", "work", "label"),
    [
        (LONG_SECRET, {"command": f"login {LONG_SECRET} now"}, "login *** now"),
        (LONG_SECRET, {"command": ["login", LONG_SECRET]}, "login ***"),
        (LONG_SECRET, {"command": "true", "name": f"as {LONG_SECRET}"}, "as ***"),
        (
            LONG_SECRET,
            {"function": "m:f", "args": [LONG_SECRET, 2], "kwargs": {"k": LONG_SECRET}},
            "f('***', 2, k='***')",
        ),
        (LONG_SECRET, {"item": LONG_SECRET}, "***"),
        ("1234567890" * 5, {"function": "m:f", "args": [int("1234567890" * 5)]}, "f('***')"),
        ("/base64/hunter2", {"command": "login /base64/hunter2"}, "login ***"),
        ("two  spaces", {"command": "login 'two  spaces'"}, "login '***'"),
    ],
)
def test_a_secret_is_masked_before_a_nodes_label_is_shortened(view, secret, work, label):
    view.begin("task", replace(tree("true", spec={"env": {"KEY": secret}}), first={"event": "root", "work": work}))
    [row] = view.state().json()["tree"]["rows"]
    assert row["label"].partition(" ")[2] == label


def test_a_label_is_masked_in_the_reason_why_a_tree_was_stopped(view):
    child = shlex.quote(json.dumps({"child": {"command": "true"}}))
    seed = tree(f': {LONG_SECRET}; echo {child} >> "$BATCH_SPAWN"', spec={"env": {"KEY": LONG_SECRET}}, max_nodes=1)
    directory = view.begin("task", seed).directory

    async def drive(site):
        await asyncio.wait_for(Driver(await Journal.open(site, directory), THIS, None, Transcript()).run(), 120)

    view.on_site(drive)
    response = view.state()
    assert "because node #0 : ***; echo" in response.json()["tree"]["problem"]
    assert "hunter2" not in response.text


def test_a_submit_files_environment_is_not_shown():
    assert (
        without_environment('executable = a\nEnvironment = "N=1"\nqueue') == "executable = a\nEnvironment = ***\nqueue"
    )


def test_long_output_is_cut_to_whole_lines_at_its_end(view):
    view.submit("task", r"seq 1000000 1100000; printf '\xff'", wait=True)
    stdout = texts(view.state().json())["stdout"]
    assert SHOWN_BYTES - 10 < len(stdout) <= SHOWN_BYTES
    assert len(stdout.partition("\n")[0]) == 7
    assert stdout.endswith("1100000\n\ufffd")


def test_a_job_whose_files_were_cleaned_keeps_its_outcome_and_has_no_buttons(view):
    shutil.rmtree(view.submit("task", "exit 3", wait=True).directory)
    job = view.state().json()["job"]
    assert (job["state"], job["facts"]["Exit code"], job["texts"], job["actions"]) == ("failed", "3", [], [])


def test_a_finished_job_that_is_resubmitted_becomes_the_next_attempt(view):
    old = name_of(view.submit("task", "exit 3", memory="100M", wait=True).handle)
    refusal = view.press("resubmit", old, resources={"memory": "lots"})
    assert (refusal.status_code, "is not a size" in refusal.text) == (422, True)
    assert view.press("resubmit", old, resources={"memory": "200M"}).json()["ok"]
    job = view.state().json()["job"]
    assert [each["job_id"] == old for each in job["attempts"]] == [True, False]
    assert job["gauges"][0]["asked"] == "200M"
    assert view.press("resubmit", old).status_code == 409


def test_tasks_and_gpus_are_shown_and_resubmitted(view):
    old = name_of(view.submit("task", "exit 3", ntasks=2, cpus=3, gpus="a100:1", wait=True).handle)
    job = view.state().json()["job"]
    assert (job["facts"]["Tasks"], job["facts"]["GPUs"], job["gauges"][1]["asked"]) == ("2", "a100:1", "3")
    assert view.press("resubmit", old, resources={"gpus": "a100"}).status_code == 422
    assert view.press("resubmit", old, resources={"ntasks": "4", "gpus": "v100:2"}).json()["ok"]
    job = view.state().json()["job"]
    assert (job["facts"]["Tasks"], job["facts"]["GPUs"], job["gauges"][1]["asked"]) == ("4", "v100:2", "3")


def test_cpus_are_measured_for_each_task_and_one_tasks_memory_is_not_suggested_for_all():
    status = JobStatus("1", State.SUCCEEDED, usage=Usage(8 * HOUR, 1000 * MIB, HOUR))
    memory, cpus, _ = gauges(status, Resources(cpus=8, memory=8192, ntasks=4))
    assert (cpus.used, cpus.asked, cpus.share, cpus.suggested, memory.suggested) == ("2.0", "8", 0.25, "2", None)


def test_of_ten_thousand_items_only_a_page_is_sent_with_the_failed_first(view):
    refusal = {"event": "refusal", "nodes": [9001], "message": "No such partition", "verdict": "fail"}
    view.begin("task", array("true", range(10_000)), refusal)
    tree = view.state().json()["tree"]
    assert tree["counts"] == {"failed": 1, "waiting": 9999}
    *rows, more = tree["rows"]
    assert ([row["label"] for row in rows[:2]], rows[0]["note"]) == (["#9000 9000", "#0 0"], "No such partition")
    assert (len(rows), more["more"]) == (50, 9950)
    assert view.state(unfold="0:100").json()["tree"]["rows"][-1]["more"] == 9900
    assert view.state(unfold="0:10000").json()["tree"]["is_cut"]


@pytest.mark.parametrize(
    ("cause", "megabytes", "cores", "minutes", "suggested"),
    [
        (None, 6000, 7, 150, {}),
        (None, 1000, 1.5, 20, {"memory": "1280M", "cpus": 2, "walltime": "40m"}),
        (None, 8000, 8, 235, {"memory": "10112M", "walltime": "470m"}),
        (None, 1, 0.1, 0.5, {"walltime": "5m"}),
        (Cause.OUT_OF_MEMORY, 10, 1, 1, {"memory": "16G"}),
        (Cause.OUT_OF_MEMORY, 20 * 1024, 1, 1, {"memory": "25G"}),
        (Cause.WALLTIME, 10, 1, 240, {"walltime": "8h"}),
        (Cause.EXIT, 10, 1, 5, {}),
    ],
)
def test_a_request_is_suggested_only_when_far_from_what_was_needed(cause, megabytes, cores, minutes, suggested):
    wall_time = timedelta(minutes=minutes)
    usage = Usage(cores * wall_time, megabytes * MIB, wall_time)
    status = JobStatus("1", State.FAILED if cause else State.SUCCEEDED, cause, usage=usage)
    asked = Resources(cpus=8, memory=8192, walltime=4 * HOUR)
    assert suggest(status, asked) == Resources.parse(suggested)
    typed_back = Resources.parse({gauge.name: gauge.suggested for gauge in gauges(status, asked)})
    assert typed_back.given().keys() == suggested.keys()


def test_those_who_ask_together_share_a_load_even_if_it_fails():
    loads = []

    async def load():
        loads.append(None)
        await asyncio.sleep(0)
        raise InvalidInput("no")

    async def ask():
        recent = Recent(3600)
        return await asyncio.gather(*(recent.get("key", load) for _ in range(5)), return_exceptions=True)

    assert [type(each) for each in asyncio.run(ask())] == [InvalidInput] * 5
    assert len(loads) == 1


def test_names_stay_inside_their_part_of_a_link():
    assert (
        task_instance_path("d", "manual__+00:00/x", "g.t", 0) == "dags/d/runs/manual__%2B00%3A00%2Fx/tasks/g.t/mapped/0"
    )
    assert site_page("https://example.org/?job={job_id}", "1&2") == "https://example.org/?job=1%262"


@pytest.mark.parametrize("url", ["javascript:{job_id}", "https://example.org/", "https://example.org/{jobid}"])
def test_a_job_url_must_be_a_web_address_with_the_job_id(url):
    with pytest.raises(InvalidInput, match=r"job_url: must be like"):
        Settings.parse({"job_url": url}, conn_id="c", conn_type="slurm")


def test_loading_the_plugin_leaves_the_web_app_out():
    code = "import sys, airflow_provider_batch.ui.plugin; sys.exit('fastapi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_references_show_as_their_paths_and_reused_items_as_such(view):
    given = cluster_file("/etc/passwd")
    view.submit("job", ["ls", given], env={"ONE": given, "MANY": [given]}, wait=True)
    assert texts(view.state("job").json())["stdout"] == "/etc/passwd\n"

    seed = array(["ls", given], [given])
    items = [{"value": given}, {"value": "old", "key": "k", "reused": {}}]
    entry = view.begin("array", replace(seed, first={"event": "items", "items": items}))

    async def drive(site):
        await Driver(
            await Journal.open(site, entry.directory),
            replace(THIS, owner=Owner("ours", "run", "array")),
            None,
            Transcript(),
        ).run()

    view.on_site(drive)
    assert texts(view.state("array", node=1).json())["Script"] == "BATCH_ITEM=/etc/passwd\nls /etc/passwd"
    rows = view.state("array").json()["tree"]["rows"]
    assert [(row["label"], row["note"]) for row in rows] == [("#0 passwd", ""), ("#1 old", "reused")]
