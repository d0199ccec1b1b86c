import pytest

from benchmarks.report import Target, render

RESULTS = {"ours": [{"s": 10}, {"s": 90}, {"s": 12}], "floor": [{"s": 10}, {"s": 10}, {"s": 10}]}


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        (Target("ours", "s", "≤", 12), "| 12 | met |"),
        (Target("ours", "s", "<", 12), "| 12 | MISSED |"),
        (Target("ours", "s", "≥", 12), "| 12 | met |"),
        (Target("ours", "s", ">", 12), "| 12 | MISSED |"),
        (Target("ours", "s", "≤", 1.1, over="floor"), "| 1.2 | MISSED |"),
        (Target("ours", "s", "=", 2, beyond="floor"), "| 2 | met |"),
        (Target("ours", "s", "<", 100, over="absent"), "|  | not run |"),
    ],
)
def test_targets_are_judged_on_medians(target, verdict):
    text = render(RESULTS, [target])
    assert "| ours | 12 (10 to 90) |" in text
    assert text.endswith(verdict)
