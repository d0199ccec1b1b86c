from dataclasses import replace

import pytest

from tests.chaos.audit import Seen, audit
from tests.chaos.ledger import Ledger
from tests.chaos.plan import Job

CLEAN = Seen(Ledger(("7",), ("7",)), "success", exit_code=0, result="7")


@pytest.mark.parametrize(
    ("job", "changes", "failing"),
    [
        (Job(0), {}, []),
        (Job(0), {"ledger": Ledger(("7", "7"), ("7",))}, []),
        (Job(0, fault="clear"), {"ledger": Ledger(("6", "7"), ("7",))}, []),
        (Job(0, fault="after_release"), {"ledger": Ledger(("6", "7"), ("7",))}, ["duplicates"]),
        (Job(0, fault="clear"), {"ledger": Ledger(("6", "7"), ("7",), ("7",))}, ["duplicates"]),
        (Job(0, fault="mark_success"), {"left": ("7",)}, ["orphans"]),
        (Job(0, exit_code=3), {}, ["wrong verdicts"]),
        (Job(0, exit_code=3), {"state": "failed", "exit_code": None}, ["wrong verdicts"]),
        (Job(0), {"state": "deferred"}, ["endless"]),
        (Job(0, shape="array"), {"others": (Ledger(("8", "9"), ("9",)),)}, ["duplicates"]),
        (Job(0, shape="tree"), {"others": (Ledger(("8",)),)}, ["wrong verdicts"]),
        (Job(0), {"ledger": Ledger(("7",))}, ["wrong verdicts"]),
        (Job(0, is_chain=True), {"ledger": Ledger(("7",), ("7",), links=("6",))}, []),
        (Job(0, is_chain=True), {"ledger": Ledger(("7",), ("7",), links=("5", "6"))}, ["duplicates"]),
        (Job(0, is_chain=True), {}, ["wrong verdicts"]),
        (Job(0, shape="piloted_array"), {"ledger": Ledger(("7", "7"), ("7",))}, ["duplicates"]),
        (Job(0, shape="piloted_array", fault="pilot_frozen"), {"ledger": Ledger(("6", "7"), ("7",))}, ["duplicates"]),
        (Job(0, shape="piloted_tree", fault="requeue"), {"ledger": Ledger(("6", "7"), ("7",))}, []),
        (Job(0, shape="piloted_tree", fault="clear"), {"others": (Ledger(("6", "7"), ("6", "7")),)}, ["duplicates"]),
        (Job(0), {"result": "6"}, ["wrong verdicts"]),
    ],
)
def test_each_check_finds_its_own_fault_and_no_other(job, changes, failing):
    findings = audit([(job, replace(CLEAN, **changes))])
    assert [name for name, found in findings.items() if found] == failing
