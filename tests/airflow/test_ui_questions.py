"""What people on call ask of the "Batch job" tab, in Chromium on a real Airflow. All tasks start together."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.testbed.browser import Window, chromium
from tests.testbed.dagman import Flow
from tests.testbed.scenario import PATIENCE, Scenario, Source

SAMPLES = "[f'/data/survey/2026/calibrated/run-with-a-long-name/sample-{n:05}/reads.fastq.gz' for n in range(300)]"
SCAN = """
case $BATCH_INDEX in
    *13) echo "ValueError: no reads in $BATCH_ITEM" >&2; exit 1;;
    7|207) echo "The licence server does not answer" >&2; exit 2;;
    123) sleep 3;;
esac
echo "aligned $BATCH_INDEX"; echo "{\\"reads\\": $BATCH_INDEX}" >$BATCH_RESULT
"""
TRAINING = r"""
echo 'Loading the data'; printf '\033[32mready\033[0m\n'
for step in $(seq 3000); do printf '\r%4d/3000 [==================================================]' $step; done; echo
exit 3
"""
CHAIN = "echo >>$BATCH_CHECKPOINT_DIR/steps; [ $BATCH_CONTINUATION = 2 ] || exit 85"
THEMES = ("light", "dark")
# The contrast, as WCAG defines it, of the least readable text against what is behind it.
LEAST_CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const lightness = (layers) => {
        for (const colour of layers) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
        const linear = (part) => (part /= 255) <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4;
        const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map(linear);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const behind = (each) => each ? [...behind(each.parentElement), getComputedStyle(each).backgroundColor] : [];
    const hasText = (each) => [...each.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    return [...document.querySelectorAll("main *")].filter(hasText).map((each) => {
        const ratio = lightness(behind(each)) / lightness([...behind(each), getComputedStyle(each).color]);
        return [Math.max(ratio, 1 / ratio), each.textContent];
    }).sort((one, other) => one[0] - other[0])[0];
}"""


@pytest.fixture(scope="module")
def scenario(airflow, site):
    with Scenario(airflow, site, "questions") as scenario:
        slurm = scenario.connect("slurm_here", limits={"memory": "1G"})
        small = {"conn_id": slurm, "memory": "100M"}

        def add(name, **arguments):
            scenario.add(name, "slurm_here", **small | arguments)

        array = {"operator": "BatchArrayOperator"}
        add("scan", **array, items=Source(SAMPLES), command=SCAN, pilots={"jobs": 1, "slots": 2})
        add("parked", **array, items=list("abcde"), partition="closed", max_running=2, item_retries=2, retries=1)
        add("packed", **array, items=list("abcd"), pilots=1, item_retries=2, retries=1)
        add("marked", **array, items=list("ab"), partition="closed")
        maker = {"command": "seq 1000 >table.csv; sleep 2", "produces": "table.csv", "reuse": True}
        add("made", **array, items=["a"], **maker)
        add("again", **array, items=["a", "b"], **maker)
        add("accepted", command=TRAINING, exit_codes={3: "success"})
        scenario.doomed = scenario.connect("slurm_here")
        add("bad_result", command="echo nonsense >$BATCH_RESULT", conn_id=scenario.doomed)
        add("chain", command=CHAIN, checkpoint=True)
        add("late", command=scenario.watch("late", "slurm_here").gate.command, partition="closed")
        add("too_long", partition="short", walltime="5h")
        add("broken", conn_id="no_such_cluster")
        scenario.theirs = site.user(
            "sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true"
        ).stdout.strip()
        scenario.add("sensor", "slurm_here", operator="BatchJobSensor", conn_id=slurm, job_ids=scenario.theirs)
        add("later")
        scenario.flow = Flow(site, "abc", "PARENT a CHILD b\nPARENT b CHILD c\n", wait="bc")
        scenario.add_line("from airflow_provider_batch import HTCondorDagOperator")
        flow = {"conn_id": scenario.connect("htcondor_here"), "dag_file": str(scenario.flow.path)}
        scenario.add_line(f"dag = HTCondorDagOperator(task_id='flow', **{flow!r}).dag")
        for first, second in (("made", "again"), ("sensor", "later")):
            scenario.add_line(f"dag.set_dependency({first!r}, {second!r})")
        scenario.start()
        yield scenario
        site.user("scancel", scenario.theirs, check=False)


@pytest.fixture(scope="module")
def window(scenario):
    with chromium() as browser:
        yield Window(browser, scenario.airflow, scenario.run, "admin")


def assert_readable(window):
    for theme in THEMES:
        window.page.emulate_media(color_scheme=theme)
        expect(window.page.locator("html")).to_have_attribute("data-theme", theme)
        contrast, text = window.page.evaluate(LEAST_CONTRAST)
        assert contrast >= 4.5, (theme, text)


def button(view, name):
    return view.get_by_role("button", name=name)


def test_task_without_a_job_of_its_own_says_what_it_has(window, scenario):
    scenario["sensor"].wait("deferred")
    view = window.open_alone("sensor")
    expect(view.locator(".node")).to_contain_text(f"{scenario.theirs}held")
    expect(view.get_by_role("button")).to_have_count(0)
    assert_readable(window)
    expect(window.open_alone("later").locator("main")).to_have_text("No job has been submitted yet.")
    scenario["broken"].wait("failed")
    view = window.open_alone("broken")
    expect(view.locator(".callout")).to_contain_text("before it had submitted a job.\nThere is no connection 'no_such")
    assert_readable(window)


def test_waiting_items_say_why_and_cancel_all_ends_the_array_despite_its_retries(window, scenario):
    scenario["parked"].wait("deferred")
    view = window.open_alone("parked")
    expect(view.locator(".legend li")).to_have_text(["5 queued"])
    expect(view.get_by_label("Why they wait").locator("li")).to_contain_text(
        [re.compile("5Queued.*(down|closed)", re.I)]
    )
    assert_readable(window)
    window.enter(button(view, "Cancel all"))
    window.enter(button(view, "Cancel jobs"))
    scenario["parked"].assert_ends("failed", starts=0)
    expect(view.get_by_label("Why they failed").locator("li")).to_have_text(
        ["5CancelledIt was cancelled by admin in Airflow."]
    )


def test_items_of_a_running_pilot_are_running_or_wait_their_turn_and_cancel_all_ends_them(window, scenario):
    scenario["packed"].gate.wait_started()
    view = window.open_alone("packed")
    expect(view.locator(".legend li")).to_have_text(["1 running", "3 waiting"])
    expect(view.get_by_label("Why they wait").locator("li")).to_have_text("3WaitingIt waits for its turn in a pilot.")
    window.press("Cancel all")
    assert scenario["packed"].wait() == ("failed", 1)
    scenario["packed"].wait_gone()
    expect(view.get_by_label("Why they failed").locator("li")).to_contain_text("4Cancelled")


def test_array_that_is_marked_failed_shows_as_stopped(window, scenario):
    task = scenario["marked"]
    task.wait_logged("is queued")
    task.mark("failed")
    view = window.open_alone("marked")
    expect(view.locator(".legend li")).to_have_text(["2 stopped"])
    expect(view.locator(".badge")).to_have_text("stopped")
    assert_readable(window)


def test_resubmit_tells_the_servers_answer_and_is_refused_once_the_job_has_moved_on(window, scenario):
    task = scenario["late"]
    task.wait("deferred")
    view = window.open_alone("late")
    expect(view.locator(".badge")).to_have_text("queued")
    window.press("Resubmit")
    expect(view.locator(".answer")).to_contain_text("it is queued already")
    window.press("Resubmit", Memory="5G")
    expect(view.locator(".answer")).to_contain_text(re.compile("edited.*1G"))
    window.press("Hold")
    expect(view.locator(".why")).to_have_text("It was held by admin in Airflow")
    window.press("Release")
    expect(view.locator(".badge")).to_have_text("queued")

    button(view, "Resubmit").click()
    task.gate.open()
    scenario.site.user("scontrol", "update", f"job={task.live_jobs()[0]}", "partition=main", "MinMemoryNode=100")
    task.wait("success")
    button(view, "Resubmit job").click()
    expect(view.get_by_role("alert")).to_contain_text("was queued, and its state is now succeeded. Nothing was done.")
    task.assert_ends("success")
    query = "SELECT extra FROM log WHERE event = 'batch_job_action' AND dag_id = %s AND task_id = 'late' ORDER BY id"
    logged = [json.loads(extra) for [extra] in scenario.airflow.sql(query, scenario.dag_id)]
    assert [each["ok"] for each in logged] == [True] * 4 + [False]


def test_job_that_is_held_again_says_so_and_a_cancel_names_its_user(window, scenario):
    task = scenario["too_long"]
    task.wait("deferred")
    view = window.open_alone("too_long")
    expect(view.locator(".badge")).to_have_text("held")
    window.press("Release")
    expect(view.locator(".why")).to_contain_text("It was released by admin in Airflow, and held again: ")
    view.locator(".why").select_text()
    expect(view.locator(".paused")).to_be_visible()
    window.press("Cancel")
    expect(view.locator(".why")).to_have_text("It was cancelled by admin in Airflow")
    task.wait("failed")
    assert "cancelled by admin in Airflow" in task.log()


@pytest.fixture
def scan(window, scenario):
    assert scenario["scan"].wait()[0] == "failed"
    return window.open_alone("scan")


@pytest.mark.parametrize("typed", ["271", "#271", "SAMPLE-00271"])
def test_item_is_found_and_opened_with_the_keyboard(window, scan, typed):
    window.reach(scan.get_by_role("searchbox"))
    scan.keyboard.type(f"{typed}\n")
    expect(scan.get_by_role("tabpanel")).to_have_text("aligned 271")
    window.reach(scan.get_by_role("tab", name="stdout"))
    scan.keyboard.press("ArrowRight")
    scan.keyboard.press("ArrowRight")
    expect(scan.get_by_role("tabpanel", name="Result")).to_have_text('{ "reads": 271 }')
    assert_readable(window)
    scan.keyboard.press("Escape")
    expect(button(scan, "#271")).to_be_focused()


def test_items_are_found_by_state_and_by_job_and_paged(window, scan, scenario):
    window.enter(button(scan, "5 failed"))
    expect(scan.locator(".pages")).to_have_text("1 to 5 of 5")
    window.enter(button(scan, "Show all"))
    expect(scan.locator(".pages")).to_contain_text("of 300")
    scan.get_by_role("searchbox").fill("failed")
    expect(scan.locator(".pages")).to_have_text("1 to 5 of 5")
    scan.get_by_role("searchbox").fill(scan.get_by_title("Its job").first.inner_text())
    expect(scan.locator(".pages")).to_contain_text("1 to 50 of 300")
    window.enter(button(scan, "Next"))
    expect(scan.locator(".pages")).to_contain_text("51 to 100 of 300")


def test_failures_are_grouped_and_labels_differ(window, scan):
    groups = scan.get_by_label("Why they failed").get_by_role("button")
    expect(groups).to_have_text(
        [
            re.compile(r"^3Exit code 1ValueError: no reads in /data/\S+/reads.fastq.gz \(and similar\)$"),
            "2Exit code 2The licence server does not answer",
        ]
    )
    assert_readable(window)
    window.enter(groups.last)
    expect(scan.locator(".node .label")).to_have_text([re.compile("^#7 .*sample-00007"), re.compile("sample-00207")])
    window.enter(button(scan, "#207"))
    expect(scan.get_by_role("tabpanel", name="stderr")).to_have_text("The licence server does not answer")


def test_totals_charts_slowest_items_and_pilots(window, scan):
    window.reach(scan.get_by_role("tab", name="Items"))
    scan.keyboard.press("ArrowRight")
    expect(scan.locator(".totals dd").nth(1)).to_contain_text("in 300 attempts")
    expect(scan.locator(".totals dd").nth(2)).to_contain_text(re.compile(r"^[\d.]+ (s|min)"))
    expect(scan.get_by_role("img", name="Jobs over time: at most 1 running")).to_be_visible()
    expect(scan.get_by_role("img", name=re.compile(r"Items ended .* \d failed"))).to_be_visible()
    seconds = scan.get_by_label("The slowest").locator(".figure").all_inner_texts()
    assert [float(each.split()[0]) for each in seconds] == sorted(float(each.split()[0]) for each in seconds)[::-1]
    assert float(seconds[0].split()[0]) >= 3
    assert_readable(window)
    scan.keyboard.press("ArrowRight")
    expect(scan.locator(".node")).to_contain_text("300 items")
    window.enter(button(scan, "Pilot 1"))
    expect(scan.locator(".usage")).to_contain_text("200M")
    window.enter(button(scan, "Its 300 items"))
    expect(scan.locator(".pages")).to_contain_text("of 300")


def test_address_of_airflows_page_names_the_item(window, scan):
    view = window.open("scan", "#item=271")
    expect(view.get_by_role("tabpanel")).to_have_text("aligned 271")
    button(view, "Back").click()
    button(view, "#113").click()
    expect(window.page).to_have_url(f"{window.tasks}/scan/plugin/batch-job#item=113")


def test_item_shows_its_figures_and_products_and_a_reused_one_its_source(window, scenario):
    assert scenario["again"].wait()[0] == "success"
    view = window.open_alone("again")
    expect(view.locator(".tree > header")).to_contain_text("2 of 2 items done, 1 of them reused")
    window.enter(button(view, "#1 b"))
    expect(view.locator(".products li")).to_have_text(re.compile(r"/table\.csv3\.8K$"))
    expect(view.locator(".gauge").first).to_have_text(re.compile(r"^Memory.*100M$"))
    expect(view.locator(".gauge").last).to_contain_text(re.compile(r"\d s"))
    view.keyboard.press("Escape")
    window.enter(button(view, "#0 a"))
    expect(view.locator(".products li")).to_contain_text(scenario["made"].xcom()[0]["path"])
    expect(view.locator(".reused a")).to_have_attribute("href", f"{window.tasks}/made/plugin/batch-job")
    assert_readable(window)


def test_output_has_colours_and_one_bar_and_an_accepted_exit_code_is_a_success(window, scenario):
    assert scenario["accepted"].wait()[0] == "success"
    view = window.open_alone("accepted")
    expect(view.locator(".badge")).to_have_text("succeeded")
    expect(view.locator(".why")).to_contain_text("exit code 3, which the task counts as a success")
    expect(view.locator("pre")).to_have_text(f"Loading the data ready 3000/3000 [{'=' * 50}]")
    expect(view.locator("[data-colour=green]")).to_have_text("ready")
    assert_readable(window)


def test_bad_result_is_a_failure_and_stays_in_view_without_the_connection(window, scenario):
    task = scenario["bad_result"]
    assert task.wait()[0] == "failed"
    scenario.airflow.api("DELETE", f"/connections/{scenario.doomed}")
    view = window.open_alone("bad_result")
    expect(view.locator(".callout").first).to_contain_text(f"There is no connection {scenario.doomed!r}")
    expect(view.locator(".badge")).to_have_text("failed")
    expect(view.locator(".why")).to_contain_text("ended normally, but its task fails")
    expect(view.locator("h2")).to_contain_text(task.xcom("job")["job_id"])


def test_chain_shows_its_jobs(window, scenario):
    assert scenario["chain"].wait()[0] == "success"
    view = window.open_alone("chain")
    expect(view.locator(".chain")).to_contain_text("2 continuations, of at most 100")
    window.enter(button(view, "Continued").first)
    expect(view.locator(".badge")).to_have_text("checkpointed")
    assert_readable(window)


def test_held_node_of_a_dag_is_listed_with_its_reason_and_released(window, scenario):
    flow, run = scenario.flow, scenario.run
    scenario.watch("flow", "htcondor_here").wait_until(lambda: flow.clusters("b"), "node b to run")
    scenario.site.user("condor_hold", "-reason", "the disk is being swapped", flow.clusters("b")[0])
    view = window.open_alone("flow")
    expect(view.locator(".badge")).to_have_text("held")
    expect(view.locator(".node")).to_contain_text([re.compile("^b.*held.*being swapped"), "asucceeded", "cwaiting"])
    expect(view.locator(".timeline li").last).to_contain_text("held")
    assert_readable(window)
    window.press("Release")
    flow.let_go("b")
    flow.let_go("c")
    run.wait_task("flow", "success", timeout=PATIENCE)
    expect(view.locator(".legend li")).to_have_text(["3 succeeded"])
