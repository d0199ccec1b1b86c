"""A short run of ``make simulate``. That each of its checks can fail is shown beside the crash points."""

from tests.simulated.campaign import play_round


def test_promises_hold_under_random_faults_and_a_seed_replays_exactly(tmp_path):
    first, again, other = (play_round(tmp_path / "world", seed) for seed in ("1/0", "1/0", "1/1"))
    assert first == again
    assert first[-1] != other[-1]
    for jobs, faults, breaches, _ in (first, other):
        assert (breaches, jobs >= 250, len(faults) > 12) == ({}, True, True)
