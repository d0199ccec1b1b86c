"""
The "Batch jobs" page in Chromium, and every route under /batch, with the FAB auth manager.

Two DAGs have real jobs. The month before has a made-up record, since hours of use cannot be waited for.
"""

import csv
import re
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from airflow_provider_batch.ui._overview.months import Month
from airflow_provider_batch.ui._routes import router
from tests.testbed.browser import Window, chromium
from tests.testbed.fab import FabServer
from tests.testbed.ports import reserved
from tests.testbed.scenario import PATIENCE, Scenario
from tests.testbed.waiting import wait_for
from tests.unit.usage.records import line, write

MARKUP, FORMULA = "<img src=x onerror=alert(1)>", "=SUM(1;2)"
DEPLOYMENT = "overview"  # or the page would count whatever other tests have left in the queues
ROUTES = [
    (method, mount.path + route.path_format)
    for mount in router.routes
    for route in mount.routes
    for method in route.methods
]


@pytest.fixture(scope="module")
def lab(airflow, site):
    closed_port, fab_port = site.port + 18, site.port + 19
    with Scenario(airflow, site, "ours") as ours, Scenario(airflow, site, "theirs") as theirs, reserved([closed_port]):
        connect = partial(ours.connect, deployment=DEPLOYMENT)
        slurm, htcondor = connect("slurm_ssh"), connect("htcondor_here")
        same_again, down = connect("slurm_here"), connect("slurm_ssh", fields={"port": closed_port})
        for scenario in (ours, theirs):
            scenario.add("done", "slurm_ssh", conn_id=slurm, command="sleep 1", memory="100M")
            scenario.add("held", "htcondor_here", conn_id=htcondor, memory="100M", options={"hold": "true"})
        ours.add("runs", "slurm_ssh", conn_id=slurm, memory="100M")
        ours.add("later", "slurm_ssh", conn_id=slurm, memory="100M", options={"begin": "now+1day"})
        ours.start()
        theirs.start()

        last_month = list(Month.offered().values())[1]
        then = {"deployment": DEPLOYMENT, "conn_type": "slurm", "at": last_month.start}
        large = {"cpus": 8, "memory": "64G", "walltime": "24h"}
        write(
            ours.directory / "work",
            line(ours.dag_id, MARKUP, jobs=10, busy=1.5, peak=1600, asked=large, **then),
            line(ours.dag_id, FORMULA, hours=3, asked={"gpus": 2}, **then),
            line(theirs.dag_id, "private", hours=5, busy=1, peak=100, asked=large, **then),
        )
        named = {"AIRFLOW__BATCH__PAGE_CONNECTIONS": f"{slurm},{htcondor},{same_again},{down}"}
        with FabServer(airflow, fab_port, [ours.dag_id], **named) as server:
            for scenario in (ours, theirs):
                assert scenario["done"].wait() == ("success", 1)
                scenario["held"].wait("deferred")
            ours["later"].wait("deferred")
            ours["runs"].wait_logged(" is running")
            yield SimpleNamespace(
                server=server, ours=ours, theirs=theirs, slurm=slurm, htcondor=htcondor, down=down, month=last_month
            )


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def window_of(browser, lab, user):
    """It has come to the page through Airflow's menu."""
    window = Window(browser, lab.server, lab.ours.run, user)
    window.page.get_by_role("button", name="Browse").click()
    window.page.get_by_role("menuitem", name="Batch jobs").click()
    window.view = window.page.frame_locator("iframe[title='Batch jobs']")
    return window


@pytest.fixture(scope="module")
def admin(browser, lab):
    return window_of(browser, lab, "admin")


def cells(view, table, text):
    return view.get_by_role("region", name=table, exact=True).locator("tr", has_text=text).locator("td")


def show_last_month(window, lab):
    window.view.get_by_label("Month").select_option(lab.month.name)
    expect(cells(window.view, "Usage", FORMULA)).not_to_have_count(0)


def test_page_shows_each_clusters_jobs_and_why_they_wait_although_one_connection_is_down(admin, lab):
    view, slurm = admin.view, f"Jobs on {lab.slurm}"
    expect(view.get_by_role("article", name=lab.slurm).locator("header li")).to_have_text(["1 running", "1 queued"])
    expect(cells(view, slurm, "runs").first).to_have_text(lab.ours["runs"].xcom("job")["job_id"])
    expect(cells(view, slurm, "later").last).to_contain_text("the time at which it may start has not come")
    expect(view.get_by_role("article", name=lab.htcondor)).to_contain_text("2 stuck")
    expect(cells(view, f"Jobs on {lab.htcondor}", lab.ours.dag_id).last).to_contain_text(re.compile("Stuck.*hold"))
    expect(view.locator(".callout").first).to_contain_text(f"{lab.down} does not answer")
    expect(view.get_by_role("link", name="runs", exact=True)).to_have_count(1)


def test_this_months_usage_has_each_real_job_once(admin, lab):
    for scenario in (lab.ours, lab.theirs):
        expect(cells(admin.view, "Usage", scenario.dag_id)).to_contain_text([scenario.dag_id, "done", "1", "0", "100M"])
    expect(admin.view.locator(".totals")).to_contain_text("in 2 jobs")


def test_keyboard_alone_leads_to_the_hours_of_tasks_and_dags_and_to_their_csv(admin, lab):
    view, keys, ours, theirs = admin.view, admin.page.keyboard, lab.ours.dag_id, lab.theirs.dag_id
    view.locator(".scrolls").first.focus()
    admin.reach(view.get_by_label("Month"))
    keys.press("ArrowDown")
    legend = view.locator(".daily li")
    expect(legend).to_contain_text([f"{MARKUP}80", "private40", f"{FORMULA}3"])
    expect(view.locator("img")).to_have_count(0)
    heights = [each.bounding_box()["height"] for each in view.locator("[data-day='1'] span").all()]
    assert [height / heights[0] for height in heights] == pytest.approx([1, 40 / 80, 3 / 80], abs=0.02)

    with admin.page.expect_download() as download:
        admin.enter(view.get_by_role("link", name="Download CSV"))
    assert download.value.suggested_filename == f"batch-usage-{lab.month.name}-by-task-incomplete.csv"
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert [(row["task_id"], row["cpu_hours"], row["gpu_hours"]) for row in rows] == [
        (MARKUP, "80.0", "0.0"),
        ("private", "40.0", "0.0"),
        (f"'{FORMULA}", "3.0", "6.0"),
    ]

    keys.press("Shift+Tab")
    keys.press("ArrowDown")
    expect(legend).to_have_text([f"{ours}83", f"{theirs}40"])
    admin.reach(view.get_by_role("tab", name="CPU hours"))
    keys.press("ArrowRight")
    expect(legend).to_have_text([f"{ours}6"])
    admin.reach(view.get_by_role("region", name="Requests"))
    view.get_by_label("Rows").select_option("task")


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_oversized_tasks_have_the_request_to_write_in_airflows_theme(admin, lab, theme):
    view = admin.view
    show_last_month(admin, lab)
    admin.page.emulate_media(color_scheme=theme)
    expect(view.locator("html")).to_have_attribute("data-theme", theme)
    color = admin.page.evaluate("getComputedStyle(document.body).color")
    request = cells(view, "Requests", MARKUP)
    expect(request).to_contain_text(["64G of memory", "1.6G of memory", 'cpus=2, memory="2G", walltime="2 h"'])
    expect(view.get_by_role("region", name="Requests").locator("tbody tr")).to_have_count(2)
    for answer in (request, view.locator(".daily li"), view.locator(".reasons")):
        expect(answer.last).to_have_css("color", color)


def test_reader_of_one_dag_sees_only_that_and_reaches_its_jobs_tab(browser, lab):
    window = window_of(browser, lab, lab.ours.dag_id)
    view = window.view
    show_last_month(window, lab)
    expect(view.locator(".totals")).to_have_text("83 CPU hours and 6 GPU hours in 11 jobs")
    expect(view.get_by_role("article", name=lab.htcondor)).to_contain_text("1 stuck")
    expect(view.locator(".callout").first).to_contain_text("A cluster does not answer")
    expect(view.locator("body")).not_to_contain_text(re.compile(f"{lab.theirs.dag_id}|{lab.down}"))
    view.locator(".scrolls").first.focus()
    window.enter(view.get_by_role("link", name="runs", exact=True))
    expect(window.page.frame_locator("iframe[title='Batch job']").locator("h2")).to_contain_text("Slurm job")


@pytest.fixture(scope="module")
def clients(lab):
    stranger = httpx.Client(base_url=lab.server.url, timeout=PATIENCE, trust_env=False)
    with stranger, lab.server.login(lab.ours.dag_id) as reader, lab.server.login("admin") as admin:
        yield stranger, reader, admin


@pytest.mark.parametrize(("method", "route"), ROUTES)
def test_every_route_keeps_to_the_dags_that_its_user_may_read(clients, lab, method, route):
    def ask(client, scenario):
        path = route.format(dag_id=scenario.dag_id, name="shared/base.css", action="hold")
        query = {"run_id": scenario.run.run_id, "task_id": "held", "month": lab.month.name}
        return client.request(method, f"/batch{path}", params=query, json={}, headers={"X-Batch-Action": "1"})

    stranger, reader, admin = clients
    assert ask(stranger, lab.ours).status_code == 401
    assert ask(admin, lab.theirs).status_code == (200 if method == "GET" else 409)  # an action must name its job
    own = ask(reader, lab.ours)
    assert own.status_code == (200 if method == "GET" else 403)
    assert lab.theirs.dag_id not in own.text
    assert "default-src 'none'" in own.headers["Content-Security-Policy"]
    if "{dag_id}" in route:
        assert ask(reader, lab.theirs).status_code == 403
    elif not route.startswith(("/~/view", "/~/static")):
        wait_for(lambda: lab.theirs.dag_id in ask(admin, lab.ours).text, PATIENCE, "the other DAG to show to an admin")
