"""DAGMan on a real pool. A DAG takes a while, so all stories start together, and each test reads one."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from airflow_provider_batch import BatchHook, HTCondorDagOperator, InvalidInput, JobSpec
from airflow_provider_batch._airflow.connections import load_settings
from airflow_provider_batch._jobs.attempts import JobRun
from airflow_provider_batch._jobs.refusals import TryLater
from airflow_provider_batch._jobs.watch import watch
from airflow_provider_batch._model.attempt import Attempt, Try
from airflow_provider_batch._model.key import Owner
from airflow_provider_batch._site.site import Site
from tests.cluster.htcondor.pool import bindings
from tests.testbed.backend import Backend
from tests.testbed.dagman import DIAMOND, QUICK, SUBMIT, Flow
from tests.testbed.waiting import wait_for

TIMEOUT = 240
STORIES = {}


@dataclass
class Task:
    """Stands where Airflow does: it counts tries, and keeps the state store and the log."""

    backend: Backend
    spec: JobSpec
    tries: int = 0
    clears: int = 0
    stored: dict | None = None
    lines: list = field(default_factory=list)

    async def load(self):
        return self.stored and Attempt.from_json(self.stored)

    async def save(self, attempt):
        self.stored = attempt.to_json()

    def info(self, message, *args):
        self.lines.append(message % args)

    warning = info

    def try_once(self, *, clear=False, wait=True):
        """The outcome of the next try or, without `wait`, its handle."""
        self.tries, self.clears = self.tries + 1, self.clears + clear
        settings = load_settings(self.backend.conn_id)

        async def same_settings(_):
            return settings

        async def run():
            async with Site(settings) as site:
                this = Try(Owner("dagman", "run", str(id(self))), self.tries, self.clears)
                job = JobRun(site, self.spec, this, self, self, same_settings)
                while True:
                    try:
                        handle = await job.start()
                        break
                    except TryLater:
                        continue
                if not wait:
                    return handle.to_json()
                return (await job.finish(await watch(site, handle, self.spec.rules, self)))[0]

        return asyncio.run(asyncio.wait_for(run(), TIMEOUT))


def story(function):
    """Make a test that runs beside the others."""
    STORIES[function.__name__] = function

    def test(stories):
        stories[function.__name__].result()

    return test


@pytest.fixture(scope="module")
def stories(request, site):
    chosen = {item.name.partition("@")[0] for item in request.session.items}
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(STORIES)) as threads:
        here, ssh = (
            Backend("htcondor", site.directory(), patch, site, ssh=ssh, extra={"poll_interval": 2})
            for ssh in (False, True)
        )
        yield {name: threads.submit(each, site, here, ssh) for name, each in STORIES.items() if name in chosen}
        here.clean_up()
        ssh.clean_up()


def wait_runs(flow, runs):
    wait_for(lambda: flow.runs == runs, TIMEOUT, f"runs {runs}", details=lambda: str(flow.runs))


@story
def test_retry_resumes_and_a_clear_after_success_runs_everything(site, here, ssh):
    flow = Flow(site, fail="b")
    flow.write({"flow.dag.rescue001": "DONE a\nDONE b\n"})
    task = Task(ssh, JobSpec(dag_file=str(flow.path)))
    outcome = task.try_once()
    assert (outcome.verdict, outcome.status.exit_code, flow.runs) == ("retry", 1, [1, 1])
    assert "1 of 2 nodes done, 1 failed" in outcome.message
    assert f"job {flow.clusters('b')[0]}.0 (node b) failed with exit code 3" in outcome.message
    assert "b.err): b has no input" in outcome.message
    assert (task.try_once().verdict, flow.runs) == ("success", [1, 2])
    assert (task.try_once(clear=True).verdict, flow.runs) == ("success", [2, 3])


@story
def test_stale_rescue_file_of_a_sub_dag_skips_nothing_when_the_dag_resumes(site, here, ssh):
    flow = Flow(site, more="SUBDAG EXTERNAL inner inner.dag\nPARENT a CHILD b\nPARENT b CHILD inner\n", fail="b")
    flow.write({"inner.dag": "CONFIG quick.config\nJOB c node.sub\n", "inner.dag.rescue001": "DONE c\n"})
    task = Task(here, JobSpec(dag_file=str(flow.path)))
    assert [task.try_once().verdict, task.try_once().verdict] == ["retry", "success"]
    assert (flow.runs, len(flow.clusters("c"))) == ([1, 2], 1)


@story
def test_node_that_cannot_be_submitted_fails_with_dagmans_words(site, here, ssh):
    flow = Flow(site, "a", 'VARS a APPEND universe="nowhere"\n')
    flow.write({"quick.config": f"{QUICK}DAGMAN_MAX_SUBMIT_ATTEMPTS = 1\n"})
    message = Task(here, JobSpec(dag_file=str(flow.path))).try_once().message
    assert "Node a failed" in message
    assert "nowhere" in message


@story
def test_changed_dag_file_runs_everything_again(site, here, ssh):
    flow = Flow(site, fail="b")
    task = Task(here, JobSpec(dag_file=str(flow.path)))
    assert task.try_once().verdict == "retry"
    flow.path.write_text(flow.path.read_text() + "PRIORITY a 1\n")
    assert (task.try_once().verdict, flow.runs) == ("success", [2, 2])


@story
def test_arguments_reach_the_nodes_and_a_node_that_dagman_retries_spoils_nothing(site, here, ssh):
    flow = Flow(site, "a", "RETRY a 1\nFINAL z node.sub\nNODE_STATUS_FILE theirs\n", fail="a")
    options = {"+Campaign": '"it\'s \\"spring\\""', "+Run": '"$(run)"', "-maxjobs": 1}
    handle = here.submit(dag_file=str(flow.path), options=options, macros={"run": "a $(b)"}, memory=256)
    [status] = here.hook.wait([handle], timeout=TIMEOUT)
    assert (status.state, flow.runs) == ("succeeded", [2])
    for ad in map(flow.last_ad, "az"):
        assert (ad["Campaign"], ad["Run"], ad["RequestMemory"]) == ('it\'s "spring"', "a $(b)", 256)


def cancel_and_resume(site, backend, *, hold):
    flow = Flow(site, wait="b")
    task = Task(backend, JobSpec(dag_file=str(flow.path)))
    handle = task.try_once(wait=False)
    wait_runs(flow, [1, 1])
    if hold:
        site.user("condor_hold", handle["job_id"])
        copy = handle["native"]["dag"].rpartition("/")[2]
        wait_for(lambda: "EXITING" in (flow.directory / f"{copy}.dagman.out").read_text(), TIMEOUT)
    assert backend.hook.cancel([handle])[0].ok
    assert backend.hook.wait([handle], timeout=TIMEOUT)[0].state == "cancelled"
    assert flow.in_queue() == []
    flow.let_go("b")
    assert (task.try_once(clear=True).verdict, flow.runs) == ("success", [1, 2])


@story
def test_cancelled_dag_leaves_no_node_and_resumes(site, here, ssh):
    cancel_and_resume(site, ssh, hold=False)


@story
def test_dag_cancelled_while_dagman_is_held_leaves_no_node_and_resumes(site, here, ssh):
    cancel_and_resume(site, here, hold=True)


@story
def test_clear_starts_the_new_attempt_only_when_a_slow_node_has_ended(site, here, ssh):
    flow = Flow(site, "a", "")
    slow_to_end = "trap 'sleep 12; echo end >> a.runs; exit 1' TERM; while :; do sleep 1 & wait; done"
    flow.write({"node.sh": f"#!/bin/sh\necho start >> a.runs\nif mkdir tried; then {slow_to_end}; fi\n"})
    task = Task(here, JobSpec(dag_file=str(flow.path)))
    task.try_once(wait=False)
    wait_for((flow.directory / "tried").exists, TIMEOUT)
    assert (task.try_once(clear=True).verdict, flow.clusters("a")) == ("success", ["start", "end", "start"])


@story
def test_spliced_nodes_resume_and_a_splice_is_resubmitted_whole(site, here, ssh):
    flow = Flow(site, "abcd", fail="c")
    inner = "".join(f'JOB {node} part.sub\nVARS {node} name="{node}"\n' for node in "bc")
    flow.write({"part.sub": SUBMIT.replace("JOB", "name"), "part.dag": inner})
    order = "PARENT a CHILD part\nPARENT part CHILD d\n"
    flow.path.write_text(f"CONFIG quick.config\nJOB a node.sub\nJOB d node.sub\nSPLICE part part.dag\n{order}")
    task = Task(here, JobSpec(dag_file=str(flow.path)))
    assert "(node part+c) failed with exit code 3" in task.try_once().message
    assert (task.try_once().verdict, flow.runs) == ("success", [1, 1, 2, 1])
    [again] = here.hook.resubmit([task.stored["handle"]], dag_nodes=["part"])
    assert (here.hook.wait([again.handle], timeout=TIMEOUT)[0].state, flow.runs) == ("succeeded", [1, 2, 3, 2])


@story
def test_retry_goes_on_from_a_resubmission_that_failed_too(site, here, ssh):
    flow = Flow(site, fail="ab")
    task = Task(here, JobSpec(dag_file=str(flow.path)))
    assert task.try_once().verdict == "retry"
    [again] = here.hook.resubmit([task.stored["handle"]], memory=256)
    assert here.hook.wait([again.handle], timeout=TIMEOUT)[0].state == "failed"
    assert (task.try_once().verdict, flow.runs, flow.last_ad("b")["RequestMemory"]) == ("success", [2, 2], 256)


@story
def test_released_dagman_goes_on_where_it_was(site, here, ssh):
    flow = Flow(site, wait="a")
    handle = here.submit(dag_file=str(flow.path))
    wait_runs(flow, [1, 0])
    site.user("condor_hold", handle["job_id"])
    here.wait_state(handle, "held")
    wait_for(lambda: any("EXITING" in log.read_text() for log in flow.directory.glob("*.dagman.out")), TIMEOUT)
    flow.let_go("a")
    assert here.hook.release([handle])[0].ok
    assert (here.hook.wait([handle], timeout=TIMEOUT)[0].state, flow.runs) == ("succeeded", [1, 1])


@story
def test_held_nodes_are_cancelled_after_held_timeout_in_sub_dags_too(site, here, ssh):
    flow = Flow(site, "ab", 'VARS b hold="true"\nSUBDAG EXTERNAL inner inner.dag\n')
    flow.write({"inner.dag": 'CONFIG quick.config\nJOB c node.sub\nVARS c hold="true"\n'})
    task = Task(here, JobSpec(dag_file=str(flow.path), held_timeout=3))
    outcome = task.try_once()
    assert (outcome.verdict, flow.runs, flow.clusters("c"), flow.in_queue()) == ("fail", [1, 0], [], [])
    assert "(node b) was cancelled (128M requested): it was held longer than its held_timeout" in outcome.message
    assert "Node inner failed" in outcome.message
    assert any("(node c) is held" in line for line in task.lines)


@story
def test_resubmit_reruns_failed_or_chosen_nodes_and_their_descendants_with_new_resources(site, here, ssh):
    flow = Flow(site, "abcd", "INCLUDE order.dag\n", fail="b", wait="a")
    flow.write({"order.dag": DIAMOND})
    first = here.submit(dag_file=str(flow.path))
    assert "still runs" in here.hook.resubmit([first])[0].detail
    flow.let_go("a")
    here.hook.wait([first], timeout=TIMEOUT)
    assert "Unknown DAG node 'x'" in here.hook.resubmit([first], dag_nodes=["x"])[0].detail

    [second] = here.hook.resubmit([first], memory=512)
    assert (here.hook.wait([second.handle], timeout=TIMEOUT)[0].state, flow.runs) == ("succeeded", [1, 2, 1, 1])
    assert [flow.last_ad(node)["RequestMemory"] for node in "bcd"] == [512, 128, 512]

    [third] = here.hook.resubmit([second.handle], dag_nodes=["c"], cpus=2, sites=["localhost"])
    assert (here.hook.wait([third.handle], timeout=TIMEOUT)[0].state, flow.runs) == ("succeeded", [1, 2, 2, 2])
    ad = flow.last_ad("d")
    assert (ad["RequestMemory"], ad["RequestCpus"], ad["AirflowBatchSites"]) == (512, 2, "localhost")
    assert "TARGET.Cpus > 0" in ad["Requirements"]
    assert "AirflowBatchSites" in ad["Requirements"]


@story
def test_uploaded_dag_resumes_in_the_directory_of_its_first_attempt(site, here, ssh):
    flow = Flow(site)
    jobs = "".join(f"JOB {node} {{\nexecutable = {node}.sh\nshould_transfer_files = NO\n}}\n" for node in "ab")
    flow.path.write_bytes(f"CONFIG quick.config\n{jobs}PARENT a CHILD b\n".replace("\n", "\r\n").encode("utf-8-sig"))
    count = f"#!/bin/sh\nbasename $0 .sh >> {flow.directory.parent}/runs\n"
    files = {"quick.config": QUICK, "a.sh": f"{count}touch made", "b.sh": f"{count}test -e made && ! mkdir tried"}
    task = Task(ssh, JobSpec(local_dag_file=str(flow.path), files=files))
    assert [task.try_once().verdict, task.try_once().verdict] == ["retry", "success"]
    assert (flow.directory.parent / "runs").read_text().split() == ["a", "b", "b"]


@story
def test_dag_that_dagman_cannot_read_fails_with_its_words(site, here, ssh):
    flow = Flow(site, "a", "PARENT a CHILD nobody\n")
    outcome = Task(here, JobSpec(dag_file=str(flow.path))).try_once()
    assert (outcome.status.state, flow.runs) == ("failed", [0])
    assert "nobody" in outcome.message


@pytest.mark.parametrize(
    ("argument", "arguments", "message"),
    [
        ("dag_file", {"env": {"A": "1"}}, "env cannot be used with dag_file"),
        ("dag_file", {"options": {"-maxjob": 1}}, "Did you mean '-maxjobs'"),
        ("dag_file", {"options": {"-force": True}}, "Unknown DAGMan option '-force'"),
        ("dag_file", {"options": {"+A": "1\nJOB x y"}}, "line break"),
        ("local_dag_file", {}, "uploaded alone, and its submit file .*node.sub is not on"),
    ],
)
def test_what_a_dag_cannot_do_is_refused_by_name(site, monkeypatch, argument, arguments, message):
    flow = Flow(site)
    with pytest.raises(InvalidInput, match=message):
        Backend("htcondor", site.directory(), monkeypatch, site).submit(**{argument: str(flow.path)}, **arguments)


def test_bindings_refuse_a_dag(site, monkeypatch):
    conn_id = Backend("htcondor", site.directory(), monkeypatch, site, extra=bindings(site)).conn_id
    with pytest.raises(InvalidInput, match="dag_file needs client=cli"):
        BatchHook(conn_id).submit(JobSpec(dag_file=str(Flow(site).path)))


def test_operator_refuses_a_senseless_argument_while_the_dag_is_parsed():
    with pytest.raises(InvalidInput, match="escalate cannot be used with dag_file"):
        HTCondorDagOperator(task_id="flow", dag_file="flow.dag", escalate={"memory": 2})
