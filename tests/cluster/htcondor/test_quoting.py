"""Users' text, with ``condor_submit -dry-run`` as the judge of what arrives."""

import re
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._schedulers.htcondor import quoting

PIECES = [*"a \t'\"\\$()#=;,é%@", "$(X)", "$ENV(HOME)", "$INT(1)", "$$", "$(DOLLAR)", "''", "queue"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
SEEDED = settings(derandomize=True, max_examples=20, deadline=None, database=None)


def dry_run(site, lines):
    """The string attributes of the job that these lines describe."""
    source = "\n".join(["executable = /bin/true", "X = expanded", *lines, "queue\n"])
    argv = ["condor_submit", "-dry-run", "-", "-"]
    printed = subprocess.run(argv, input=source, capture_output=True, text=True, check=True, cwd=site.share).stdout
    return {name: value.replace('\\"', '"') for name, value in re.findall(r'^(\w+)="(.*)"$', printed, re.MULTILINE)}


def split(words):
    """HTCondor's own form of a list: blanks part words, and within single quotes two of them stand for one."""
    found = re.findall(r"(?:[^\s']|'(?:[^']|'')*')+", words)
    return [re.sub(r"'((?:[^']|'')*)'", lambda part: part[1].replace("''", "'"), word) for word in found]


def accepted(quote, values):
    """Text is refused only for what HTCondor would expand whatever we do."""
    kept = {}
    for value in values:
        try:
            kept[value] = quote(value, "It")
        except InvalidInput:
            assert re.search(r"\$\$\w*\(", value) or "$(DOLLAR)" in value
    return kept


@SEEDED
@given(values=st.lists(TEXTS, min_size=1, max_size=10))
def test_arguments_and_environment_arrive_as_written(site, values):
    values = list(accepted(lambda value, what: quoting.words([value], what), ["first", *values]))
    variables = [f"V{number}={value}" for number, value in enumerate(values)]
    lines = [f'arguments = "{quoting.words(values, "It")}"', f'environment = "{quoting.words(variables, "It")}"']
    ad = dry_run(site, lines)
    assert split(ad["Arguments"]) == values
    assert sorted(split(ad["Environment"])) == sorted(variables)


@SEEDED
@given(values=st.lists(TEXTS, min_size=1, max_size=10))
def test_string_attributes_arrive_as_written(site, values):
    kept = accepted(quoting.string, values)
    ad = dry_run(site, [f"MY.S{number} = {quoted}" for number, quoted in enumerate(kept.values())])
    assert [ad[f"S{number}"] for number in range(len(kept))] == list(kept)


@SEEDED
@given(values=st.lists(TEXTS.map(lambda text: text.replace('"', "")), min_size=1, max_size=10))
def test_macros_are_substituted_as_text(site, values):
    kept = accepted(quoting.text, values)
    lines = [f'm{number} = {quoted}\nMY.S{number} = "<$(m{number})>"' for number, quoted in enumerate(kept.values())]
    ad = dry_run(site, lines)
    assert [ad[f"S{number}"] for number in range(len(kept))] == [f"<{value}>" for value in kept]
