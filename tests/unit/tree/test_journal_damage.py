"""Properties of random journals: any prefix opens, and a gap or a damaged entry is named and never read past."""

import json
import shutil
import tracemalloc
from pathlib import Path
from random import Random

import pytest

from airflow_provider_batch._model.errors import Unreadable
from airflow_provider_batch._tree.journal import Journal
from airflow_provider_batch._tree.nodes import Stage
from airflow_provider_batch._tree.start import begin
from airflow_provider_batch._tree.state import TreeState
from tests.fake.disk import DAMAGES
from tests.testbed.trees import THIS, array, tree
from tests.unit.tree.test_state import WORK, claim_events, ending, on_journal, reset

SEEDS = pytest.mark.parametrize("seed", range(3))


def picture(state):
    return [(node.stage, node.attempts, node.result) for node in state.nodes], state.position, sorted(state.intents)


def random_events(state, random):
    ready, claimed = ([node.id for node in state.nodes if node.stage is each] for each in (Stage.READY, Stage.CLAIMED))
    if ready and (not claimed or random.random() < 0.4):
        return claim_events(state, *random.sample(ready, random.randint(1, len(ready))))
    if not claimed:
        return [reset()]
    if random.random() < 0.2:
        return [ending(state, random.choice(claimed), "setback", verdict="retry", message="it failed")]
    added = {"children": [WORK] * random.randint(1, 3), "follow_on": random.choice([None, WORK])}
    return [ending(state, random.choice(claimed), result=random.random(), early=random.random() < 0.5, **added)]


def write_journal(tmp_path, random):
    """Its directory, and the picture of its state after each entry."""

    async def work(site):
        journal = await begin(site, THIS.owner, tree("true", retries=1))
        pictures = [picture(journal.state)]
        for _ in range(12):
            await journal.append(*random_events(journal.state, random))
            pictures.append(picture(journal.state))
        return Path(journal.directory), pictures

    return on_journal(tmp_path, work)


def reopen(directory):
    return on_journal(directory, lambda site: Journal.open(site, str(directory)))


@SEEDS
def test_any_prefix_opens_to_the_state_that_its_writer_had(tmp_path, seed):
    directory, pictures = write_journal(tmp_path, Random(seed))
    (directory / "journal/.length").unlink()  # as in a journal of the first release
    for last in reversed(range(len(pictures))):
        assert picture(reopen(directory).state) == pictures[last]
        (directory / f"journal/{last}").unlink()
    with pytest.raises(Unreadable, match="journal/0 is gone"):
        reopen(directory)


@SEEDS
def test_first_entry_that_is_gone_or_damaged_is_named(tmp_path, seed):
    directory, pictures = write_journal(tmp_path, random := Random(seed))
    for number in range(len(pictures)):
        copy = shutil.copytree(directory, tmp_path / f"copy-{number}")
        for each in {number, random.randrange(number, len(pictures))}:
            random.choice([*DAMAGES.values()])(copy / f"journal/{each}")
        with pytest.raises(Unreadable, match=f"journal/{number} is (gone|damaged)"):
            reopen(copy)


@SEEDS
def test_gap_is_noticed_without_the_note_of_the_length(tmp_path, seed):
    directory, pictures = write_journal(tmp_path, random := Random(seed))
    (directory / "journal/.length").write_text(random.choice(["", "junk", "08", "-1"]))
    (directory / f"journal/{(gap := random.randrange(len(pictures) - 1))}").unlink()
    with pytest.raises(Unreadable, match=f"journal/{gap} is gone"):
        reopen(directory)


def test_writer_that_is_behind_does_not_fill_a_gap(tmp_path):
    async def work(site):
        ahead = await begin(site, THIS.owner, tree("true"))
        behind = await Journal.open(site, ahead.directory)
        for wave in (1, 2):
            await ahead.append({"event": "plan", "wave": wave, "nodes": [0]})
        (gap := Path(ahead.directory, "journal/1")).unlink()
        with pytest.raises(Unreadable, match="journal/1 is gone"):
            await behind.append({"event": "plan", "wave": 3, "nodes": [0]})
        return gap

    assert not on_journal(tmp_path, work).exists()


def test_large_results_stay_on_disk_until_they_are_asked_for(tmp_path):
    start, size = array("true", range(60)), 1_000_000
    directory = Path(on_journal(tmp_path, lambda site: begin(site, THIS.owner, start)).directory)
    state = TreeState(start.definition)
    state.apply([start.first])
    entries = [claim_events(state, *range(1, 61))]
    state.apply(entries[0])
    entries += [[ending(state, node, result=str(node % 10) * size, result_bytes=size)] for node in range(1, 61)]
    for number, events in enumerate(entries, 1):
        (directory / f"journal/{number}").write_text(json.dumps(events) + "\n")
    del entries, events

    async def work(site):
        tracemalloc.start()
        try:
            journal = await Journal.open(site, str(directory))
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        return kept, peak, await journal.result()

    kept, peak, results = on_journal(tmp_path, work)
    assert (kept < 6 * size, peak < 30 * size) == (True, True), (kept, peak)
    assert results == [str(node % 10) * size for node in range(1, 61)]
