"""What the schedd understood of a submission. None of these jobs runs."""

from datetime import timedelta

import pytest

from airflow_provider_batch._model.errors import SubmitRefused
from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.status import Hold, State
from tests.cluster.htcondor.pool import Pool, bindings

TRUE = "executable = /bin/true\ntransfer_executable = false\n"


@pytest.fixture(scope="module", params=["cli", "bindings"])
def limited(request, site):
    defaults = {
        "memory": "100M",
        "cpus": 2,
        "account": "lab",
        "options": {"+Origin": '"default"', "request_disk": "7G"},
    }
    extra = bindings(site) if request.param == "bindings" else {}
    with Pool(site, defaults=defaults, limits={"memory": "4G", "disk": "8G", "walltime": "1h"}, **extra) as pool:
        yield pool


def attribute(site, handle, name):
    return site.user("condor_q", handle.job_id, "-af", name).stdout.splitlines()


def test_submission_is_held_and_found_again_by_its_key(pool):
    handle = pool.submit("true", size=3)
    assert handle.members == tuple(f"{handle.job_id}.{index}" for index in range(3))
    assert (handle.cluster, handle.wrapped, handle.array, handle.user_hold) == ("localhost", True, True, False)
    assert {(status.state, status.hold) for status in pool.statuses(handle)} == {(State.HELD, Hold.SUBMITTED)}
    [found] = pool.find(handle.key)
    assert {**vars(found), "native": {}} == {**vars(handle), "native": {}}
    assert pool.query([handle]).now >= handle.submitted_at


def test_amounts_are_read_back_in_their_units(pool):
    asked = {"cpus": 2, "memory": "2.5G", "disk": "1GB", "gpus": 1, "walltime": "29s", "priority": -3}
    asked |= {"account": "lab.a", "sites": ["a.example", "b $(c)"], "exclude_sites": "d"}
    assert pool.status(pool.submit("true", **asked)).requested == Resources.parse(asked)


@pytest.mark.parametrize(
    ("lines", "arguments", "memory"),
    [
        ("", {}, 100),
        ("RequestMemory = 200", {}, 200),
        ("request_memory = 200", {"options": {"request_memory": "0.5GB"}}, 512),
        ("+RequestMemory = 200", {"options": {"request_memory": "0.5GB"}}, 512),
        ("MY.RequestMemory = 200", {"options": {"request_memory": 300}, "memory": 400}, 400),
        ("big = 9 GB\nrequest_memory = $(big)", {}, 4096),
        ("request_memory = 3000 * 2", {}, 4096),
        ("if defined other\nrequest_memory = 9G\nelse\nrequest_memory = 1G\nendif", {}, 1024),
    ],
)
def test_strongest_request_wins_within_the_limits(limited, lines, arguments, memory):
    requested = limited.status(limited.submit(source=f"{TRUE}{lines}\nqueue", **arguments)).requested
    assert (requested.memory, requested.cpus, requested.disk, requested.account) == (memory, 2, 7168, "lab")


@pytest.mark.parametrize("queue", ["request_memory = $(size)\nqueue size", "queue request_memory"])
def test_limit_caps_requests_that_differ_from_job_to_job(limited, queue):
    rendered = limited.prepare(source=f"{TRUE}{queue} in (1GB, 9g, 300, 5000, 2048K)")
    statuses = limited.statuses(limited.submit_held(rendered))
    assert [status.requested.memory for status in statuses] == [1024, 4096, 300, 4096, 2]
    assert "capped" in rendered.warnings[0]


def test_included_file_counts_as_the_users_file(limited):
    (limited.root / "common.inc").write_text("request_cpus = 3\nallowed_execute_duration = 7200\noutput = mine\n")
    status = limited.status(limited.submit(source=f"{TRUE}include : common.inc\nqueue"))
    assert (status.requested.cpus, status.requested.walltime) == (3, timedelta(hours=1))
    assert (status.stdout, status.stderr) == (str(limited.root / "mine"), f"{status.directory}/stderr")


def test_custom_attributes_and_requirements_pass_through(site, limited):
    options = {"+JobFlavour": '"workday"', "MY.Wanted": True}
    handle = limited.submit(source=f"{TRUE}requirements = Cpus > 77\nqueue", options=options, name='a "b" $(c)')
    values = [attribute(site, handle, name) for name in ("JobFlavour", "Wanted", "Origin", "JobBatchName")]
    assert values == [["workday"], ["true"], ["default"], ['a "b" $(c)']]
    assert "Cpus > 77" in site.user("condor_q", handle.job_id, "-af:r", "Requirements").stdout


def test_users_own_hold_is_noted(pool):
    handle = pool.submit(source=f"{TRUE}hold = True\nqueue")
    assert (handle.user_hold, pool.find(handle.key)[0].user_hold) == (True, True)


def test_every_cluster_of_a_file_is_tracked_where_the_site_takes_several(cli):
    rendered = cli.prepare(source=f"{TRUE}queue 2\nexecutable = /bin/false\nhold = false\nqueue", memory=77)
    if not cli.version().startswith("HTCondor 23"):
        with pytest.raises(SubmitRefused, match=r"(?i)queue"):
            cli.submit_held(rendered)
        return
    handle = cli.submit_held(rendered)
    assert handle.members == (f"{handle.job_id}.0", f"{handle.job_id}.1", f"{int(handle.job_id) + 1}.0")
    assert [(status.hold, status.requested.memory) for status in cli.statuses(handle)] == [(Hold.SUBMITTED, 77)] * 3
    assert [found.members for found in cli.find(handle.key)] == [handle.members]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (f"{TRUE}initialdir = /no/such/place\nuniverse = nonsense\nqueue", "nonsense"),
        (f"{TRUE}request_cpus = 1 +\nqueue", "1 \\+"),
        (f"{TRUE}queue file matching *.absent", "no job|invalid Queue"),
    ],
)
def test_bad_file_is_refused_for_good_and_leaves_no_job(pool, source, said):
    rendered = pool.prepare(source=source)
    with pytest.raises(SubmitRefused, match=said) as refusal:
        pool.submit_held(rendered)
    assert refusal.value.permanent
    assert pool.find(rendered.submission.key) == []
