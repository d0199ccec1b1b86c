"""The real schedulers are the oracle for what a user's file means."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.local.oracle import FILES, REFUSED, Case, observe

CLEAN = {
    "slurm": ("job.sbatch", (FILES / "sbatch/long_options.sbatch").read_text()),
    "htcondor": ("job.sub", (FILES / "submit/queue_from_table.sub").read_text()),
}
BROKEN = {"bad_array", "bad_memory", "missing_executable", "missing_initialdir", "unbalanced_quote"}
FAILING = {"exit_code", "exit_codes", "signal", "array_list", "srun", "output_unwritable"}
FAILING |= {"forgotten_input", "missing_input", "missing_output"}
# A site fills in what a file leaves open, and Slurm reports CPUs by the task.
COMPARED_WHEN = {
    "cpus": r"(?i)request_?cpus|--cpus-per",
    "memory": r"(?im)^(#SBATCH.*--mem[= ]|request_?memory|include)",
    "walltime": r"(?m)^#SBATCH.*( -t |--time)",
}


def with_comment(text, comment):
    first, rest = text.split("\n", 1)
    return first.encode() + b"\n" + comment + b"\n" + rest.encode()


def saved_forms(kind):
    path, text = CLEAN[kind]
    forms = {
        "clean": text.encode(),
        "crlf": text.replace("\n", "\r\n").encode(),
        "byte_order_mark": text.encode("utf-8-sig"),
        "notepad": text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
        "no_final_newline": text.rstrip().encode(),
        "tabs": text.replace("#SBATCH ", "#SBATCH\t").replace(" = ", "\t=\t").replace("queue ", "queue\t").encode(),
        "trailing_blanks": text.replace("\n", " \t\n").encode(),
        "utf8_comment": with_comment(text, "# Größe — 測定".encode()),
        "latin1_comment": with_comment(text, "# Größe".encode("latin-1")),
    }
    if kind == "slurm":
        forms["trailing_comments"] = re.sub(r"(?m)^#SBATCH.*", r"\g<0>  # it's so", text).encode()
    else:
        forms["upper_case_keys"] = re.sub(r"(?m)^\w+", lambda key: key[0].upper(), text).encode()
    cases = {f"saved/{name}": Case(content, path) for name, content in forms.items()}
    cases["saved/spaces_in_path"] = Case(text.encode(), f"my {path}", "my project")
    cases["saved/non_ascii_path"] = Case(text.encode(), f"größe-{path}", "実験")
    return cases


def written_by_people(folder):
    return {path.stem: Case(path.read_bytes(), path.name) for path in sorted((FILES / folder).iterdir())}


CASES = {
    "slurm": written_by_people("sbatch") | saved_forms("slurm"),
    "htcondor": written_by_people("submit") | saved_forms("htcondor"),
}
NAMES = [(kind, name) for kind, cases in CASES.items() for name in cases]


@pytest.fixture(scope="module")
def seen(site):
    """By scheduler, and then "real" or "local": what became of each case."""
    with pytest.MonkeyPatch.context() as monkeypatch, ThreadPoolExecutor(4) as pool:
        runs = {
            (kind, where): pool.submit(observe, site, kind if where == "real" else "batch_local", cases, monkeypatch)
            for kind, cases in CASES.items()
            for where in ("real", "local")
        }
        return {key: run.result() for key, run in runs.items()}


@pytest.mark.parametrize(("kind", "name"), NAMES)
def test_file_does_the_same_here_as_on_the_real_scheduler(site, seen, kind, name):
    real, local = seen[kind, "real"][name], seen[kind, "local"][name]
    if name == "several_queues" and int(site.user("condor_version").stdout.split()[1].partition(".")[0]) >= 25:
        assert (real, local["verdict"][0]) == (REFUSED, "succeeded")  # the local backend is as lenient as older pools
        return
    assert (real == REFUSED) == (local == REFUSED) == (name in BROKEN)
    if real == REFUSED:
        return
    assert (real["verdict"][0] == "succeeded") == (name not in FAILING)
    for aspect in ("verdict", "jobs", "files"):
        assert local[aspect] == real[aspect]
    text = CASES[kind][name].content.decode(errors="replace")
    for amount, pattern in COMPARED_WHEN.items():
        if re.search(pattern, text):
            assert amounts(local, amount) == amounts(real, amount)


def amounts(observation, amount):
    return {index: getattr(requested, amount) for index, requested in observation["requested"].items()}


@pytest.mark.parametrize("where", ["real", "local"])
@pytest.mark.parametrize(("kind", "name"), [each for each in NAMES if each[1].startswith("saved/")])
def test_file_as_people_save_it_does_the_same_as_a_clean_one(seen, kind, name, where):
    assert seen[kind, where][name] == seen[kind, where]["saved/clean"]
