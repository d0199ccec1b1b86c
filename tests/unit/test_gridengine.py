"""Answers of Grid Engine 8.1.9 that the test site does not readily give, and damaged ones."""

import asyncio

import pytest

from airflow_provider_batch import _schedulers
from airflow_provider_batch._transport.local import LocalTransport
from airflow_provider_batch.schedulers import (
    Completed,
    InvalidInput,
    JobHandle,
    JobSpec,
    Outage,
    QueueFull,
    Settings,
    Submission,
    SubmitRefused,
)

KEY = "afb1:_:0a:1b:-1:1:0123456789ab"
NAME = "dag.task+afb1+_+0a+1b+-1+1+0123456789ab"
ROW = """<job_list><JB_job_number>{}</JB_job_number><JB_name>{}</JB_name><state>{}</state><slots>1</slots>
<hard_request name="h_vmem">{}</hard_request>{}</job_list>"""
RECORD = f"""==============================================================
hostname     n1
jobname      {NAME}
jobnumber    7
taskid       undefined
qsub_time    Thu Dec  3 12:55:59 2026
start_time   Thu Dec  3 12:56:00 2026
end_time     Thu Dec  3 12:56:02 2026
slots        1
failed       {{}}
exit_status  {{}}
cpu          0.036s
maxvmem      5.020MB
category     -l h_rt=50
"""
OURS = JobHandle("gridengine", "7", key=KEY)


@pytest.fixture
def scheduler(tmp_path, monkeypatch):
    """Its commands print what ``prints`` was given."""
    for name in ("qstat", "qacct", "qsub"):
        (tmp_path / name).write_text(f"#!/bin/sh\ncat {tmp_path}/printed\n")
        (tmp_path / name).chmod(0o755)
    settings = Settings.parse({}, conn_id="sge", conn_type="gridengine")
    scheduler = _schedulers.connect(settings, LocalTransport(f"PATH={tmp_path}:$PATH"))
    scheduler.prints = (tmp_path / "printed").write_text
    return scheduler


def test_rows_of_an_array_are_unfolded_and_an_odd_job_hides_no_other(scheduler):
    tasks = {"Rr": "2", "S": "3", "qw": "1,4-8:2", "hRwq": "9"}
    rows = [ROW.format(7, NAME, state, "1g", f"<tasks>{each}</tasks>") for state, each in tasks.items()]
    scheduler.prints(f"Welcome\n<job_info>{ROW.format(6, 'theirs', 'r', '0x10', '')}{''.join(rows)}</job_info>")
    [found] = asyncio.run(scheduler.query([OURS])).statuses
    assert {job: (each.state, each.starts) for job, each in found.items()} == {
        **dict.fromkeys(["7.1", "7.4", "7.6", "7.8"], ("queued", 0)),
        "7.2": ("running", 2),
        "7.3": ("running", 1),
        "7.9": ("held", 1),
    }
    assert found["7.1"].requested.memory == 954


@pytest.mark.parametrize("printed", ["", "error: denied", "<job_info><queue_info>", "<job_info><job_info></job_info>"])
def test_listing_that_is_not_whole_is_an_outage(scheduler, printed):
    scheduler.prints(printed)
    with pytest.raises(Outage, match="The answer of qstat could not be read"):
        asyncio.run(scheduler.query([OURS]))


@pytest.mark.parametrize(
    ("records", "outcome"),
    [
        ([("25  : rescheduling", 0)], None),
        ([("25  : rescheduling", 0), (0, 3)], ("failed", "exit")),
        ([("19  : before writing exit_status", 0)], ("failed", "unknown")),
        ([("100 : assumedly after job", "139 (Segmentation fault)")], ("failed", "signal")),
    ],
)
def test_only_a_last_run_that_did_not_fail_is_a_success(scheduler, records, outcome):
    scheduler.prints("".join(RECORD.format(*each) for each in records))
    [found] = asyncio.run(scheduler.history([OURS]))
    assert [(each.state, each.cause) for each in found.values()] == ([outcome] if outcome else [])


@pytest.mark.parametrize(
    ("said", "error"),
    [
        ("Unable to run job: job rejected: only 200 jobs are allowed per user (current job count: 200)", QueueFull),
        ('Unable to run job: job rejected: the requested project "x" does not exist', SubmitRefused),
        ("Unable to run job: failed receiving gdi request response for mid=1 (got syncron message)", Outage),
        ("Killed", Outage),
    ],
)
def test_submit_is_refused_only_when_it_is_certain_that_no_job_was_made(scheduler, said, error):
    with pytest.raises(error) as raised:
        scheduler.parse_submit(Completed(1, b"", f"{said}\nExiting.\n".encode()))
    assert type(raised.value) is error


def test_job_that_is_named_after_one_of_ours_is_not_ours(scheduler):
    rows = ROW.format(7, NAME, "r", "1g", "") + ROW.format(8, f"{NAME}_next", "qw", "1g", "")
    scheduler.prints(f"<job_info>{rows}</job_info>")
    assert [each.job_id for each in asyncio.run(scheduler.find(KEY))] == ["7"]


def test_failure_of_qacct_for_one_id_is_not_hidden_by_its_answers_for_others(scheduler, tmp_path):
    (tmp_path / "qacct").write_text(f"""#!/bin/sh
case $2 in
    6) echo "error: Stale file handle" >&2; exit 1 ;;
    7) cat {tmp_path}/printed ;;
    *) echo "error: job id $2 not found" >&2; exit 1 ;;
esac""")
    scheduler.prints(RECORD.format(0, 0))

    def history(*job_ids):
        return [list(each) for each in asyncio.run(scheduler.history(list(map(scheduler.handle_for, job_ids))))]

    assert history("5", "7", "8") == [[], ["7"], []]
    for others in (["7"], ["5"], ["8"]):
        with pytest.raises(Outage, match="Stale file handle"):
            history("6", *others)


def render(scheduler, **arguments):
    return asyncio.run(scheduler.render(Submission(JobSpec(command="true", **arguments), KEY, "name", "/jobs/1", "/")))


def test_option_with_a_nul_is_refused_by_name(scheduler):
    with pytest.raises(InvalidInput, match="NUL"):
        render(scheduler, options={"P": "a\0b"})


@pytest.mark.parametrize("job_id", ["12.server", "12[]", ""])
def test_id_that_a_parser_has_not_translated_is_never_recorded(scheduler, monkeypatch, job_id):
    scheduler.prints(job_id)
    monkeypatch.setattr(scheduler, "parse_submit", lambda answer: answer.out)
    with pytest.raises(Outage, match="does not match id_pattern"):
        asyncio.run(scheduler.submit_held(render(scheduler)))
