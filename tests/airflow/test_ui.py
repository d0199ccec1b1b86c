"""The "Batch job" view in Chromium, the task links and the metrics, on a real Airflow. All tasks start together."""

import contextlib
import json
import re
import socket
import threading
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from tests.testbed.browser import Window, chromium
from tests.testbed.scenario import PATIENCE, Scenario
from tests.testbed.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ENV = {"MODE": "written-in-the-file", "SAMPLE": "{{ 'known-only' ~ '-at-run-time' }}"}
VARIABLE_VALUE = "value-of-a-variable"
SECOND_TIME = "[ -e {0} ] || {{ touch {0}; echo 'Reference genome not found' >&2; exit 3; }}"


@pytest.fixture(scope="module")
def statsd(airflow):
    """The lines that Airflow's components send about us."""
    lines, is_over = [], threading.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", urlsplit(airflow.url).port))
        server.settimeout(0.2)

        def listen():
            while not is_over.is_set():
                with contextlib.suppress(TimeoutError):
                    lines.extend(re.findall(r"airflow\.batch\.(\S+)", server.recv(65536).decode()))

        (listener := threading.Thread(target=listen)).start()
        yield lines
        is_over.set()
        listener.join()


@pytest.fixture(scope="module")
def scenario(airflow, site, statsd):
    with Scenario(airflow, site, "ui") as scenario:
        airflow.sql("DELETE FROM variable WHERE key = 'ui_password'")
        airflow.api("POST", "/variables", json={"key": "ui_password", "value": VARIABLE_VALUE})
        slurm = scenario.connect("slurm_ssh", job_url="https://portal.example.org/jobs/{job_id}")
        said = f"echo '{MARKUP}' $MODE $SAMPLE {{{{ var.value.ui_password }}}}"
        command = f"{said}; {SECOND_TIME.format(scenario.directory / 'retried')}"
        request = {"memory": "100M", "walltime": "2h", "env": ENV}
        scenario.add("retried", "slurm_ssh", conn_id=slurm, command=command, retries=1, **request)
        scenario.add("steered", "htcondor_here", memory="100M", options={"hold": "true"})
        scenario.add("third", "gridengine_ssh", memory="100M", then="echo 42 > $BATCH_RESULT")
        scenario.add("waits", "slurm_ssh", conn_id=slurm, memory="100M")
        scenario.add_line(
            f"BatchJobOperator.partial(task_id='mapped', conn_id={slurm!r}, memory='100M')"
            ".expand(command=['echo zeroth', 'echo first'])"
        )
        children = {"good": "true", "flaky": SECOND_TIME.format(scenario.directory / "flaky")}
        spawned = [{"child": {"name": name, "command": command}} for name, command in children.items()]
        spawned.append({"follow_on": {"name": "merge", "command": "echo merged"}})
        root = "cat >>$BATCH_SPAWN <<'END'\n" + "\n".join(map(json.dumps, spawned)) + "\nEND"
        scenario.add_line("from airflow_provider_batch import JobTree")
        scenario.add_line(f"JobTree('tree', conn_id={slurm!r}, command={root!r}, waves=2, memory='100M')")
        scenario.start()
        yield scenario


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def admin(browser, scenario):
    return Window(browser, scenario.airflow, scenario.run, "admin")


def route(scenario, name, task_id):
    return f"/batch/{scenario.dag_id}/{name}?run_id={scenario.run.run_id}&task_id={task_id}"


def test_buttons_resubmit_hold_release_and_cancel_a_real_job(admin, scenario):
    task = scenario["steered"]
    task.wait("deferred")
    view = admin.open("steered")
    state = view.locator(".badge")
    expect(state).to_have_text("held")

    admin.press("Resubmit", Memory="256M")
    task.gate.wait_started()
    expect(view.locator(".usage")).to_contain_text("of 256M")
    expect(state).to_have_text("running")
    admin.press("Hold", milliseconds=6000)  # a redraw falls due before the button is let go
    expect(state).to_have_text("held")
    expect(view.locator(".why")).to_contain_text("held by admin in Airflow")
    admin.press("Release")
    task.gate.wait_started(2)
    expect(state).to_have_text("running")
    admin.press("Cancel")
    task.wait_gone()

    events = scenario.airflow.sql(
        "SELECT owner, extra FROM log WHERE event = 'batch_job_action' AND dag_id = %s AND task_id = 'steered' "
        "ORDER BY id",
        scenario.dag_id,
    )
    assert [(owner, json.loads(extra)["action"], json.loads(extra)["ok"]) for owner, extra in events] == [
        ("admin", action, True) for action in ("resubmit", "hold", "release", "cancel")
    ]


def test_each_attempt_is_shown_with_its_output_as_text_and_no_secret(admin, scenario):
    assert scenario["retried"].wait() == ("success", 2)
    view = admin.open("retried")
    expect(view.locator(".badge")).to_have_text("succeeded")
    expect(view.locator("h2")).to_have_text(f"Slurm job {scenario['retried'].xcom('job')['job_id']}")
    expect(view.locator("pre")).to_have_text(f"{MARKUP} written-in-the-file *** ***")
    expect(view.locator("img, b")).to_have_count(0)
    expect(view.locator(".suggestion")).to_contain_text('walltime="5 min"')
    latest = view.get_by_role("link", name="Page at the site").get_attribute("href")
    view.get_by_role("tab", name="Script").click()
    expect(view.locator("pre")).to_contain_text("$SAMPLE ***; [ -e")

    view.get_by_role("button", name="Attempt 1").click()
    expect(view.locator(".why")).to_contain_text("failed with exit code 3 on localhost")
    expect(view.locator(".timeline li").last).to_contain_text("failed")
    first = f"https://portal.example.org/jobs/{view.locator('h2').inner_text().split()[-1]}"
    assert view.get_by_role("link", name="Page at the site").get_attribute("href") == first != latest
    view.get_by_role("tab", name="stderr").click()
    expect(view.locator("pre")).to_have_text("Reference genome not found")


def test_view_follows_airflows_theme(admin):
    view = admin.open("retried")
    for theme in ("dark", "light"):
        admin.page.emulate_media(color_scheme=theme)
        expect(view.locator("html")).to_have_attribute("data-theme", theme)
        expect(view.locator("body")).to_have_css("color", admin.page.evaluate("getComputedStyle(document.body).color"))


def test_links_of_a_mapped_task_instance_lead_to_its_own_job(admin, scenario):
    scenario.run.wait_task("mapped", "success", map_index=1, timeout=PATIENCE)
    job_id = scenario.run.xcom("mapped", "job", map_index=1)["job_id"]
    admin.page.goto(f"{admin.tasks}/mapped/mapped/1/details")
    site_link = admin.page.get_by_role("link", name="Job page at the site")
    expect(site_link).to_have_attribute("href", f"https://portal.example.org/jobs/{job_id}")
    link = admin.page.locator("a[target]", has_text="Batch job")
    admin.page.goto(link.get_attribute("href"))
    expect(admin.view.locator("pre")).to_have_text("first")


def test_links_are_there_while_the_job_waits(scenario):
    job_id = scenario["waits"].wait_watched()
    path = f"/dags/{scenario.dag_id}/dagRuns/{scenario.run.run_id}/taskInstances/waits/links"
    links = scenario.airflow.api("GET", path)["extra_links"]
    assert links["Job page at the site"] == f"https://portal.example.org/jobs/{job_id}"
    assert links["Batch job"].endswith("/tasks/waits/plugin/batch-job")


def test_job_on_grid_engine_is_shown_while_its_task_is_deferred_and_gives_its_result(scenario):
    job_id = scenario["third"].wait_watched()
    assert scenario.airflow.client.get(route(scenario, "state", "third")).json()["job"]["job_id"] == job_id
    scenario["third"].gate.open()
    assert scenario["third"].wait() == ("success", 1)
    assert scenario.run.xcom("third") == 42


def test_only_an_editor_on_airflows_own_page_can_act(scenario):
    airflow, job_id = scenario.airflow, scenario["waits"].wait_watched()
    state, cancel = route(scenario, "state", "waits"), route(scenario, "actions/cancel", "waits")
    action = {"json": {"job_id": job_id}, "headers": {"X-Batch-Action": "1"}}
    with httpx.Client(base_url=airflow.url, trust_env=False) as stranger:
        assert (stranger.get(state).status_code, stranger.post(cancel, **action).status_code) == (401, 401)
    with airflow.login("viewer") as viewer:
        page = viewer.get(state).json()
        assert (page["job"]["job_id"], page["may_act"]) == (job_id, False)
        assert viewer.post(cancel, **action).status_code == 403
    action["headers"]["Sec-Fetch-Site"] = "cross-site"
    assert airflow.client.post(cancel, **action).status_code == 403
    assert scenario["waits"].live_jobs() == [job_id]


def test_failed_node_comes_first_and_is_retried_with_airflows_clear_button(admin, scenario):
    assert scenario.run.wait_task("tree.finish", timeout=PATIENCE)["state"] == "failed"
    view, page = admin.open("tree.finish"), admin.page
    expect(view.locator(".legend li")).to_have_text(["2 succeeded", "1 failed", "1 waiting"])
    expect(view.locator(".node .label")).to_have_text([re.compile("#0"), "#2 flaky", "#1 good", "#3 merge"])
    view.get_by_role("button", name="Jobs below").click()
    expect(view.locator(".node")).to_have_count(1)
    view.get_by_role("button", name="Jobs below").click()
    view.get_by_role("button", name="#2 flaky").click()
    expect(view.locator("pre")).to_have_text("Reference genome not found")

    view.get_by_role("button", name="Back").click()
    view.locator(".node", has_text="flaky").get_by_role("link").click()
    expect(page).to_have_url(f"{admin.tasks}/tree.wave_2/mapped/1")
    expect(page.get_by_text("JobTreeNodeOperator", exact=True)).to_be_visible()  # the address changes first
    page.get_by_role("button", name=re.compile("to clear$")).click()
    expect(page.get_by_role("dialog")).to_contain_text("Affected Tasks: 2")
    page.get_by_role("button", name="Confirm").click()
    scenario.run.wait_task("tree.finish", "success", timeout=PATIENCE)

    page.get_by_role("link", name="Batch job").click()
    expect(view.locator(".attempts .dot")).to_have_count(2)
    expect(view.locator(".badge")).to_have_text("succeeded")
    view.get_by_role("link", name="The whole tree").click()
    expect(view.locator(".legend li")).to_have_text(["4 succeeded"])


def test_workers_and_triggerer_send_metrics_to_airflows_statsd(scenario, statsd):
    scenario["retried"].wait()
    scenario.run.wait_task("tree.wave_2", map_index=1, timeout=PATIENCE)
    counts = {f"{name}:1|c" for name in ("submissions", "jobs_submitted", "outcomes.succeeded", "outcomes.exit")}
    wait_for(lambda: counts <= set(statsd), what=counts, details=lambda: str(set(statsd)))
    assert {line.partition(":")[0] for line in statsd if line.endswith("|ms")} == {"queue_time", "poll_duration"}
