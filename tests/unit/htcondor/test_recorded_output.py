"""The parsers, on what the real tools printed. ``attributes.txt`` is the projection that they were given."""

from datetime import timedelta
from pathlib import Path

import pytest

from airflow_provider_batch._model.errors import AccessDenied, Outage, QueueFull, SubmitRefused
from airflow_provider_batch._model.status import Cause, Hold, State
from airflow_provider_batch._schedulers.htcondor import ads, cli, client


@pytest.fixture(params=["23.9.6", "25.14.1"])
def recorded(request):
    return lambda name: (Path(__file__).with_name("recorded") / request.param / f"{name}.txt").read_text()


def statuses(recorded, tool):
    found = cli.parse_ads(recorded(tool), recorded("attributes").split())
    return [ads.status_of(ad, ad.get("ServerTime", 0), None) for ad in sorted(found, key=lambda ad: ad["ClusterId"])]


def test_queue_is_read(recorded):
    submitted, idle, running, overdue, no_output, no_program = statuses(recorded, "condor_q")
    assert (idle.state, idle.starts, running.state, running.starts) == (State.QUEUED, 0, State.RUNNING, 1)
    holds = [status.hold for status in (submitted, overdue, no_output, no_program)]
    assert holds == [Hold.SUBMITTED, Hold.WALLTIME, Hold.PERMANENT, Hold.PERMANENT]
    asked = submitted.requested
    assert (asked.memory, asked.disk, asked.walltime) == (2048, 1024, timedelta(hours=1))
    assert (no_output.exit_code, no_program.exit_code) == (2, None)
    assert (running.usage.node, running.usage.wall_time > timedelta(0)) == ("localhost", True)
    assert running.stdout.startswith("/work/jobs/")


def test_history_is_read(recorded):
    assert [(each.state, each.cause, each.exit_code, each.signal) for each in statuses(recorded, "condor_history")] == [
        (State.SUCCEEDED, None, 0, None),
        (State.FAILED, Cause.EXIT, 3, None),
        (State.FAILED, Cause.SIGNAL, None, 11),
        (State.CANCELLED, Cause.REMOVED, None, None),
    ]


def test_answer_that_is_cut_off_is_an_outage(recorded):
    with pytest.raises(Outage, match="cut off"):
        cli.parse_ads(recorded("condor_q")[:-5], recorded("attributes").split())


@pytest.mark.parametrize("name", ["condor_submit_terse", "condor_submit"])
def test_ids_are_found_between_banners(recorded, name):
    [(cluster, indexes)] = cli.parse_submitted(f"quota 1.5 - 2.0 GB\n{recorded(name)}bye\n")
    assert (str(cluster) in recorded(name), indexes) == (True, range(3))


def test_each_result_of_an_action_counts(recorded):
    output = recorded("condor_release")
    released, not_held, unknown = (line.split()[1] for line in output.splitlines() if line.startswith("Job "))
    assert [cli.is_all_done(output, [released, each]) for each in (released, not_held, unknown)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("name", "kind", "is_permanent"),
    [
        ("full", QueueFull, False),
        ("no_credential", AccessDenied, None),
        ("no_executable", SubmitRefused, True),
        ("no_schedd", SubmitRefused, False),
    ],
)
def test_refusals_are_classified_and_keep_their_text(recorded, name, kind, is_permanent):
    said = recorded(f"condor_submit_{name}").strip()
    error = client.failed_submit("condor_submit", said, is_verdict=True)
    assert (type(error), getattr(error, "permanent", None), said in str(error)) == (kind, is_permanent, True)


def test_site_without_history_is_told_from_a_failure(recorded):
    assert client.keeps_no_history(recorded("condor_history_none"))
    assert not client.keeps_no_history(recorded("condor_submit_no_schedd"))
