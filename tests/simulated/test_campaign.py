"""A short run of ``make simulate``. That each of its checks can fail is shown beside the crash points."""

from tests.simulated.campaign import play_round


def test_promises_hold_under_random_faults_and_a_seed_replays_exactly(tmp_path):
    first, again = (play_round(tmp_path / name, "1/0", 200) for name in ("first", "again"))
    jobs, faults, breaches, _ = first
    assert (breaches, jobs >= 200, len(faults) > 12) == ({}, True, True)
    assert first == again
