"""What fills a function's parameters, and what makes one call the same work as another."""

import json

import pendulum
import pytest

from airflow_provider_batch import cluster_file
from airflow_provider_batch._model import job_directory
from airflow_provider_batch._model.call import is_first_form_of, mentions, parts_of_call
from airflow_provider_batch._model.references import references_in
from airflow_provider_batch._staging.python.code import runtime_files
from tests.testbed.pythons import NEWER, OLDEST, python_of
from tests.unit.python.folder import call_of

CONTEXT = {
    "ds": "2030-01-02",
    "logical_date": pendulum.datetime(2030, 1, 2),
    "params": {"n": 1},
    "try_number": 2,
    "prev_start_date_success": pendulum.datetime(2030, 1, 1),
    "ti": object(),
}


@pytest.mark.parametrize(
    ("parameters", "args", "kwargs", "arrived"),
    [
        ("x, job", [1], {}, {"x": "int", "job": "Job"}),
        ("job, x", [1], {}, {"x": "int", "job": "Job"}),
        ("job, x", [], {"x": 1}, {"x": "int", "job": "Job"}),
        ("job, /, ds", [], {}, {"job": "Job", "ds": "str"}),
        ("*rest, job", [1], {}, {"rest": "tuple", "job": "Job"}),
        ("job, ds", [1], {}, {"job": "int", "ds": "str"}),
        ("x, job", [1], {"job": 2}, {"x": "int", "job": "int"}),
        ("job=None", [], {}, {"job": "NoneType"}),
        ("ds, try_number=None", ["given"], {}, {"ds": "str", "try_number": "int"}),
    ],
)
def test_job_and_context_fill_only_what_the_caller_leaves(folder, parameters, args, kwargs, arrived):
    body = "return {name: type(value).__name__ for name, value in locals().items()}"
    work = folder.load(f"@task.batch\ndef work({parameters}):\n    {body}").work
    assert folder.run(folder.spec(folder.operator(work, *args, **kwargs), CONTEXT).files).result == arrived


def test_mapped_function_gets_job_too(folder):
    work = folder.load("@task.batch\ndef work(job, x, y):\n    job.log(x + y)\n    return job.temp_dir").work
    ended = folder.run(
        folder.spec(folder.operator(work.partial(y=1).expand, x=[2]).unmap({"op_kwargs": {"x": 2}})).files
    )
    assert (ended.stdout, ended.result.startswith(str(ended.directory))) == ("3\n", True)


def test_job_outside_a_tree_cannot_add_jobs(folder):
    work = folder.load("@task.batch\ndef work(job):\n    job.add_child(work)").work
    assert "Only a job of a JobTree can add jobs" in folder.call(work).error


@pytest.mark.parametrize(("name", "keys"), [("context", ["ds", "logical_date", "params", "x"]), ("options", ["x"])])
def test_context_by_that_name_gets_what_is_plain_and_the_same_on_every_try(folder, name, keys):
    work = folder.load(f"@task.batch\ndef work(**{name}):\n    return sorted({name})").work
    assert folder.run(folder.spec(folder.operator(work, x=1), CONTEXT).files).result == keys


def test_logging_shows_from_info_up_unless_the_function_says_otherwise(folder):
    module = folder.load("""
        import logging
        log = logging.getLogger("lab")
        @task.batch
        def work(level=None):
            if level:
                logging.basicConfig(level=level, format="%(message)s")
            log.debug("fine")
            log.info("coarse")
    """)
    assert folder.call(module.work).stderr == "INFO:lab:coarse\n"
    assert folder.call(module.work, "DEBUG").stderr == "fine\ncoarse\n"


def test_requirements_choose_the_environments_python(folder, tmp_path):
    work = folder.load("@task.batch(requirements=['numpy'], python=['env', 'python3'])\ndef work(): pass").work
    spec = folder.spec(folder.operator(work))
    assert (spec.requirements, spec.python) == (("numpy",), ("env", "python3"))
    assert spec.command.startswith('exec -- "$BATCH_ENVIRONMENT/bin/python" -u ')


@pytest.mark.parametrize("version", [OLDEST, NEWER])
def test_tree_node_passes_paths_and_objects_to_its_children(folder, version, tmp_path):
    module = folder.load("""
        from dataclasses import dataclass
        from pathlib import Path
        from airflow_provider_batch import JobTree

        @dataclass
        class Part:
            size: int

        def root(job, part: Part | None):
            Path("made").touch()
            job.add_child(child, part, Path("made"), later=Path("/later"), shared=Path(job.temp_dir))

        def child(job, part, made, later, shared):
            return [part.size, made.exists(), str(later), shared.name]

        with DAG("tree") as tree:
            JobTree("tree", root=root, args=[Part(3)], waves=0)
    """)
    folder.python, start = [python_of(version)], module.tree.get_task("tree.start")._tree_start()
    files = runtime_files() | {f"{job_directory.PYTHON_LIBRARY}/{path}": text for path, text in start.modules.items()}

    def run(work):
        return folder.run(files | {job_directory.PYTHON_CALL: json.dumps(work)}, {"BATCH_TEMP_DIR": tmp_path / "0"})

    root = run(start.first["work"])
    assert root.result is None
    child = json.loads((root.directory / "spawn").read_text().splitlines()[0])["child"]
    assert [each["path"] for each in references_in(child)] == [".batch/values/1.pickle", "made"]
    for each in references_in(child):
        each["path"] = str(root.directory / each["path"])
    assert run(child).result == [3, True, "/later", "0"]


SAME = """
    import stats
    LIMIT, = 5,
    def helper():
        return LIMIT
    @task.batch
    def work(x, ds=None):
        return helper() + stats.mean(x)
    @task.batch
    def other():
        import plots
"""


def parts(folder, text=SAME, argument=1, name="pipeline.py", **modules):
    texts = {"stats": "def mean(x):\n    return x\n", "plots": "", **modules}
    folder.write({f"{module}.py": text for module, text in texts.items()})
    return parts_of_call(folder.spec(folder.operator(folder.load(text, name).work, argument), CONTEXT).files)


@pytest.mark.parametrize(
    ("edit", "changed"),
    [
        ({"text": f"\n\n    # Moved\n    UNUSED = 1{SAME}", "name": "renamed.py"}, []),
        ({"text": SAME.replace("@task.batch", "@task.batch(memory='1G')")}, []),
        ({"stats": "# Reworded\ndef mean( x ):\n\n    return (x)\n", "plots": "EDITED = 1"}, []),
        ({"text": SAME.replace("5", "6")}, ["the function"]),
        ({"stats": "def mean(x):\n    return 0\n"}, ["the module stats.py"]),
        ({"argument": 2}, ["argument 1"]),
    ],
)
def test_only_what_a_function_needs_makes_it_other_work(folder, edit, changed):
    before, after = parts(folder), parts(folder, **edit)
    assert list(before) == list(after) == ["the function", "the module stats.py", "argument 1", "the argument ds"]
    assert [name for name in before if before[name] != after[name]] == changed


def test_references_show_in_the_call_and_in_its_parts(folder):
    given = {"deep": [{1: cluster_file("/data/a")}]}
    files = folder.spec(folder.operator(folder.load("@task.batch\ndef work(x): pass").work, given)).files
    assert list(references_in(call_of(files))) == list(references_in(parts_of_call(files))) == [cluster_file("/data/a")]


def test_only_code_that_is_sent_mentions_a_word(folder):
    folder.write({"place.py": "NAME = 'BATCH_INDEX'"})
    module = folder.load("import place\n@task.batch\ndef uses(): return place\n@task.batch\ndef lacks(): pass")
    found = [mentions(folder.spec(folder.operator(each)).files, "BATCH_INDEX") for each in (module.uses, module.lacks)]
    assert found == [True, False]


FIRST_FORM = """\n\nif True:
    def work(x: list[int], ds, **context) -> Unknown:
        import stats  # by way of inputs
        return x
"""


@pytest.mark.parametrize(
    ("change", "is_same"),
    [({}, True), ({"args": [[2]]}, False), ({"kwargs": {}}, False), ({"source": "def work(): pass"}, False)],
)
def test_call_that_the_first_release_stored_is_known_again(folder, change, is_same):
    folder.write({"stats.py": ""})
    function = FIRST_FORM.partition("if True:")[2].replace("    def", "    @task.batch\n    def")
    work = folder.load(f"Unknown = DAG\nwith DAG('d'):{function}").work
    files = folder.spec(folder.operator(work, (1,)), CONTEXT).files
    stored = {"source": FIRST_FORM, "filename": "a.py", "name": "work", "args": [[1]], "kwargs": {"ds": CONTEXT["ds"]}}
    assert is_first_form_of({job_directory.PYTHON_CALL: json.dumps(stored | change)}, files) is is_same
