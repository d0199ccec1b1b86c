"""What the release has stored means the same to today's code, which may only add optional fields."""

import json
import posixpath

import pytest

from airflow_provider_batch import JobSpec
from tests.released import private, snapshot
from tests.released.cases import CASES
from tests.released.release import sample
from tests.released.tasks import Run

FORMATS = sample("formats")


def only_as_in(released, today):
    """Today's value without the fields that have been added since."""
    if isinstance(released, dict) and isinstance(today, dict):
        return {name: only_as_in(released[name], value) for name, value in today.items() if name in released}
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        return list(map(only_as_in, released, today))
    return today


def documents_in(taken):
    for row in taken["rows"].values():
        yield from row["store"].items()
    for path, file in taken["files"].items():
        if (name := posixpath.basename(path)) in private.REOPEN:
            yield name, json.loads(file[1])


@pytest.mark.parametrize("name", CASES)
def test_task_that_the_release_began_ends_as_it_would_have(name, tmp_path):
    with snapshot.site_at(tmp_path):
        run = Run(CASES[name].dag(), snapshot.restore(sample(name), tmp_path))
        run.finish()
    CASES[name].check(run, tmp_path)


@pytest.mark.parametrize("kind", private.REOPEN)
def test_entries_and_files_are_read_whole(kind):
    documents = [stored for name in CASES for each, stored in documents_in(sample(name)) if each == kind]
    assert documents
    for stored in documents:
        assert only_as_in(stored, private.REOPEN[kind](stored)) == stored


def test_journals_replay_to_the_same_state_after_each_entry():
    events = set()
    for taken in map(sample, CASES):
        for (definition, entries), states in zip(snapshot.journals_in(taken), taken["replays"], strict=True):
            assert list(private.replay(definition, entries)) == states
            events |= {event["event"] for entry in entries for event in entry}
    assert events >= {
        *("root", "items", "code", "plan", "intent", "claim", "void", "released"),
        *("commit", "setback", "refusal", "stop", "reset", "close"),
    }


@pytest.mark.parametrize("record", FORMATS["records"])
def test_fields_keep_their_names_and_defaults(record):
    for stored, with_defaults in FORMATS["records"][record]:
        assert only_as_in(with_defaults, private.rewritten(record, stored, complete=True)) == with_defaults


def test_states_causes_and_verdicts_keep_their_words():
    for kind, words in FORMATS["words"].items():
        assert [private.WORDS[kind](word).value for word in words] == words


def test_keys_name_the_same_owners():
    assert [private.key_is_of(*each) for each in FORMATS["keys"]] == [True, True]


@pytest.mark.parametrize(("stored", "directories"), FORMATS["handles"])
def test_handles_name_the_same_jobs_and_directories(stored, directories):
    written, today = private.reopen_handle(stored)
    assert (only_as_in(stored, written), today) == (stored, directories)


@pytest.mark.parametrize(("arguments", "stored", "fingerprint"), FORMATS["fingerprints"])
def test_same_arguments_have_the_same_fingerprint(arguments, stored, fingerprint):
    assert JobSpec(**arguments).fingerprint() == JobSpec(**stored).fingerprint() == fingerprint
