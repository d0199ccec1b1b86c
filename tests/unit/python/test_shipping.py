"""Which of the user's code goes to the cluster."""

import os
import zipfile

import pytest

from airflow_provider_batch import InvalidInput
from airflow_provider_batch._model import job_directory

PACKAGE = {
    "lab/__init__.py": "from .stats import mean\n",
    "lab/stats.py": """
        from . import units
        from .deep.tools import twice

        def mean(values):
            return twice(sum(values)) / len(values) * units.SCALE

        def broken():
            return {}["key"]
    """,
    "lab/units.py": "SCALE = 0.5\n",
    "lab/deep/tools.py": "def twice(x):\n    return 2 * x\n",
    "lab/unused.py": "",
    "late.py": "WORD = 'late'\n",
    "unrelated.py": "",
}


def shipped(folder, function, *args):
    files = folder.spec(folder.operator(function, *args)).files
    library = f"{job_directory.PYTHON_LIBRARY}/"
    return {path.removeprefix(library): text for path, text in files.items() if path.startswith(library)}


def test_function_takes_what_it_needs_of_its_file_and_of_the_modules_beside_it(folder):
    folder.write(PACKAGE)
    module = folder.load('''
        import functools, math, unrelated
        import os.path
        from dataclasses import dataclass
        import lab

        FOLDS, NAME = 2, "café"; UNUSED = open(os.devnull)
        print("parsing", os.getcwd())
        os.environ.setdefault("LANG", "C")

        def doubled(function):
            @functools.wraps(function)
            def wrapper(*args):
                return 2 * function(*args)
            return wrapper

        @doubled
        def root(x):
            return math.sqrt(x)

        @dataclass
        class Text:
            value: str = """two
          lines"""

        @task.batch(memory="1G")
        @doubled
        def work(x, folds=FOLDS):
            import late
            return [root(x), lab.mean([1, 3]), folds, NAME, Text().value, late.WORD, os.path.basename("a/b")]
    ''')
    ended = folder.call(module.work, 9)
    assert (ended.result, ended.stdout) == ([6, 2, 2, "café", "two\n  lines", "late", "b"] * 2, "")
    modules = shipped(folder, module.work, 9)
    assert modules.keys() == {"batch_dags/pipeline.py", *PACKAGE} - {"lab/unused.py", "unrelated.py"}
    assert not [
        word for word in ("UNUSED", "unrelated", "environ", "task") if word in modules["batch_dags/pipeline.py"]
    ]


def test_traceback_has_the_users_files_and_lines_and_none_of_ours(folder):
    folder.write(PACKAGE)
    module = folder.load("""
        from lab.stats import broken

        with DAG("d"):
            @task.batch
            def work():
                return broken()
    """)
    assert [line for line in folder.call(module.work).error.splitlines() if line.strip(" ~^")] == [
        "Traceback (most recent call last):",
        '  File "pipeline.py", line 7, in work',
        "    return broken()",
        '  File "lab/stats.py", line 8, in broken',
        '    return {}["key"]',
        "KeyError: 'key'",
    ]


CASES = {
    "inside with DAG": (
        '''
        with DAG("d") as d:
            SIZE = 3
            NAME = d.dag_id
            def helper():
                return """a
            b"""
            @task.batch
            def work():
                return [SIZE, NAME, helper()]
        ''',
        [3, "d", "a\n    b"],
    ),
    "inside @dag": (
        """
        @dag
        def pipeline():
            global work
            import math
            from pathlib import Path
            size, home = LATER + 1, Path("/data")
            class Box:
                def area(self):
                    return size * size
            def helper():
                return math.floor(Box().area() + 0.5)
            @task.batch
            def inner():
                return [helper(), home.name]
            work = inner
        LATER = 2
        pipeline()
        """,
        [9, "data"],
    ),
    "made by a factory": (
        """
        from dataclasses import dataclass
        from datetime import date
        def make(step, shape, options, unused=Variable):
            total = step * 2
            @task.batch
            def inner(offset=step):
                return [total, offset, isinstance(shape, tuple), options.day.year]
            return inner
        @dataclass
        class Options:
            day: date
        work, other = make(3, (1, 2), Options(date(2030, 1, 1))), make(4, (), None)
        """,
        [6, 3, True, 2030],
    ),
    "in a loop": (
        """
        made = []
        for name in ("a", "b"):
            @task.batch
            def each(own=name):
                return [own, name]
            made.append(each)
        work = made[0]
        """,
        ["a", "b"],
    ),
    "changed after it was made": (
        """
        import logging, random
        from pathlib import Path
        log, OUT = logging.getLogger("x"), Path("/nowhere/at/all")
        log.warning("parsed %s", Variable)
        OUT.exists()
        NAMES, SQUARES, ORDER, COUNT = [], {}, list(range(9)), 1
        NAMES.append(Variable.__name__)
        COUNT += 1
        for number in (1, 2):
            SQUARES[number] = number**2
        random.Random(0).shuffle(ORDER)
        @task.batch
        def work():
            return [NAMES, SQUARES[2], ORDER[:3], COUNT, log.name, OUT.name]
        """,
        [["Variable"], 4, [7, 5, 1], 2, "x", "all"],
    ),
    "a registry": (
        """
        from functools import singledispatch
        STEPS = {}
        def step(function):
            STEPS[function.__name__] = function
            return function
        @step
        def first():
            return 1
        @singledispatch
        def kind(value):
            return "other"
        @kind.register
        def _(value: int):
            return "int"
        @task.batch
        def work():
            return [STEPS["first"](), kind(1), kind("")]
        """,
        [1, "int", "other"],
    ),
    "read from a file beside the DAG": (
        """
        from pathlib import Path
        def size():
            return Path(__file__).with_name("data.txt").read_text()
        FIRST = size()
        with open(Path(__file__).with_name("data.txt")) as file:
            SECOND = file.read()
        @task.batch
        def work():
            return [FIRST, SECOND]
        """,
        ["data", "data"],
    ),
    "chosen by the cluster": (
        """
        try:
            import pendulum
            HAS_IT = True
        except ImportError:
            pendulum, HAS_IT = None, False
        if Variable:
            def pick():
                return 1
        else:
            def pick():
                return 2
        @task.batch
        def work():
            return [HAS_IT, pendulum, pick()]
        """,
        [False, None, 1],
    ),
    "annotations": (
        """
        from dataclasses import dataclass, fields
        from typing import TYPE_CHECKING, ClassVar
        import pendulum
        if TYPE_CHECKING:
            from airflow.sdk import Context
        @dataclass
        class Box:
            shared: ClassVar[int] = 1
            size: int | None = None
            dag: DAG = None
        @task.batch
        def work(when: pendulum.DateTime = None, variable: Variable = None) -> "Context":
            return [each.name for each in fields(Box)]
        """,
        ["size", "dag"],
    ),
    "recursion, globals and stars": (
        """
        from math import *
        from airflow.sdk import *
        def remember():
            global seen
            seen = floor(pi)
        @task.batch
        def work(depth=2):
            remember()
            return [seen, *work(depth - 1)] if depth else []
        """,
        [3, 3],
    ),
    "a name that is used again": (
        """
        @task.batch
        def step():
            return "first"
        work = step
        @task.batch
        def step():
            return Variable_.get("second")
        """,
        "first",
    ),
    "a decorator of one's own around ours": (
        """
        import functools
        from airflow.sdk import setup
        on_gpu = task.batch(gpus=1)
        def plus_one(function):
            def wrapper():
                return function() + 1
            return wrapper
        @setup
        @on_gpu
        @plus_one
        def work():
            return 1
        """,
        2,
    ),
    "processes of its own": (
        """
        import multiprocessing
        def square(x):
            return x * x
        @task.batch
        def work():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(square, [2, 3])
        """,
        [4, 9],
    ),
}


@pytest.mark.parametrize(("text", "result"), CASES.values(), ids=CASES)
def test_function_computes_what_it_would_in_airflow(folder, text, result):
    folder.write({"data.txt": "data"})
    assert folder.call(folder.load(text).work).result == result


REGISTRY = "R, N = {}, 1\ndef add(f):\n    R[f.__name__] = f\n    return f\ndef update(): print('ran')\n"
CHANGED = [
    ("class C: a = 1\nsetattr(C, 'a', 2)", "C.a", 2),
    ("class C: a = 1\nc = C()\ndef tune(it): it.a = 2\ntune(c)", "c.a", 2),
    ("A = dict(x=1)\nB = A\nB['x'] = 2", "A", {"x": 2}),
    ("A = {'m': {'x': 1}, 'f': abs}\nB = A['m']\nB['x'] = 2", "A['m']", {"x": 2}),
    ("A = list(range(3))\nlast = A.pop()", "A", [0, 1]),
    ("class B:\n    R = []\n    def __init_subclass__(c): c.R.append(c)\nclass A(B): pass", "len(B.R)", 1),
    ("class B: pass\nclass A(B): pass", "len(B.__subclasses__())", 1),
    ("R = []\nclass M(type):\n    def __init__(c, *a): R.append(c)\nclass B(metaclass=M): pass", "len(R)", 1),
    ("R = []\nclass P:\n    def __init__(self): R.append(self)\nP()\nb = P()", "len(R)", 2),
    ("R = []\nclass K:\n    def add(f): R.append(f)\n@K.add\ndef a(): pass", "len(R)", 1),
    ("class K(list):\n    def __call__(self, f): self.append(f)\nr = K()\n@r\ndef a(): pass", "len(r)", 1),
    ("R = []\ndef into(it):\n    def add(f): it.append(f)\n    return add\n@into(R)\ndef a(): pass", "len(R)", 1),
    ("from registry import R, add\n@add\ndef a(): pass", "list(R)", ["a"]),
    ("import registry, plugin", "list(registry.R)", ["p"]),
    (
        "import registry\nregistry.N = 5\nregistry.R.update(a=1)\nregistry.update()",
        "[registry.N, *registry.R]",
        [5, "a"],
    ),
    ("A = {'f': abs}\nA['b'] = Variable.__name__", "A['b']", "Variable"),
    ("A = {'f': abs}\nwith open(__file__) as file:\n    A.update(b=file.read(4))", "A['b']", "from"),
    ("A = {'x': 1}\nB = dict(A)\nA['x'] = 2", "B", {"x": 1}),
    ("import random\nrandom.seed(0)\nA = random.sample(range(99), 3)", "A", [49, 97, 53]),
    ("import sys\nA = {'a': sys.stdout}\nfor each in A.values(): each.write(' ')", "len(A)", 1),
    ("it = iter([1, 2])\nA = next(it)\nB = next(it)", "B", 2),
    ("import math; A = math.floor(1.5)", "A", 1),
]


@pytest.mark.parametrize(("above", "expression", "result"), CHANGED)
def test_function_sees_what_later_statements_made_of_a_name(folder, above, expression, result):
    folder.write({"registry.py": REGISTRY, "plugin.py": "import registry\n@registry.add\ndef p(): pass"})
    ended = folder.call(folder.load(f"{above}\n@task.batch\ndef work():\n    return {expression}\n").work)
    assert (ended.result, ended.stdout) == (result, "")


def test_decorator_that_registers_nothing_brings_no_other_function(folder):
    folder.write({"tools.py": "import logging\nN = 1\ndef noted(f):\n    logging.disable(0)\n    return f"})
    module = folder.load("import tools\n@tools.noted\ndef other(): pass\n@task.batch\ndef work(): return tools.N")
    assert "other" not in shipped(folder, module.work)["batch_dags/pipeline.py"]


WRAPPER = """
import functools, pendulum
def wrap(function):
    @functools.wraps(function)
    def wrapper():
        {}
        return function() + 1
    return wrapper
"""
DECORATED = "@task.batch\n@wrap\ndef work():\n    return 1"


@pytest.mark.parametrize(
    ("inside", "below", "result", "warning"),
    [
        ("pass", DECORATED, 2, ""),
        ("pass", "@wrap\ndef f():\n    return 1\nwork = task.batch(f)", 2, ""),
        ("pass", "def f():\n    return 1\nwork = task.batch(wrap(f))", 1, "put on by a call"),
        ("pass", "@wrap\ndef f():\n    return 1\nwork = task.batch(wrap(f))", 2, "put on by a call"),
        ("Variable.get", DECORATED, 1, "the decorator @wrap, which uses wrap"),
        ("import airflow.sdk", DECORATED, 1, "a wrapper that imports Airflow"),
        ("pendulum.now()", DECORATED, 1, "without its decorators: No module named 'pendulum'"),
    ],
)
def test_wrapper_that_cannot_run_there_is_left_out_with_a_warning(folder, inside, below, result, warning):
    work = folder.load(WRAPPER.format(inside) + below).work
    ended = folder.call(work)
    said = "".join(folder.operator(work)._shipment().warnings) + ended.stderr
    assert (ended.result, bool(said), warning in said) == (result, bool(warning), True)


def test_function_that_runs_without_its_decorators_keeps_its_line(folder):
    work = folder.load(WRAPPER.format("pendulum.now()") + DECORATED + " / 0").work
    assert 'File "pipeline.py", line 12, in work' in folder.call(work).error


def test_of_a_module_that_imports_airflow_only_the_needed_names_go(folder):
    folder.write(
        {
            "team/__init__.py": "from .tasks import fit\nfrom .settings import LIMIT\n",
            "team/settings.py": """
                from airflow.sdk import Variable
                LIMIT = 5
                def token():
                    return Variable.get("token")
            """,
            "team/tasks.py": """
                def early(x: int) -> int:
                    return x
                from airflow.sdk import task
                from . import settings

                @task.batch
                def fit(ti: task = None):
                    return early(settings.LIMIT)
            """,
        }
    )
    module = folder.load("""
        import team
        from team.settings import token
        @task.batch
        def limit():
            return team.LIMIT
        @task.batch
        def secret():
            return token()
    """)
    assert folder.call(module.limit).result == folder.call(module.team.fit).result == 5
    with pytest.raises(InvalidInput, match=r"token \(pipeline.py, line 9\).*Variable \(team/settings.py, line 4\)"):
        folder.call(module.secret)


def test_file_beside_the_dag_does_not_hide_a_library_of_its_name(folder):
    module = folder.load(
        "import statistics\n@task.batch\ndef work():\n    return statistics.mean([1, 3])", "statistics.py"
    )
    assert folder.call(module.work).result == 2


def test_function_in_a_zipped_dag_file_is_sent(folder, monkeypatch):
    with zipfile.ZipFile(archive := folder.path / "dags.zip", "w") as file:
        file.writestr("zipped.py", "from airflow.sdk import task\nN = 4\n@task.batch\ndef work():\n    return N\n")
    monkeypatch.syspath_prepend(os.fspath(archive))
    assert folder.call(folder.load("from zipped import work").work).result == 4


def test_functions_own_use_of_airflow_is_refused_when_the_dag_is_parsed(folder):
    with pytest.raises(
        InvalidInput, match=r"work cannot be .* uses Variable \(pipeline.py, line 5\), which is Airflow's"
    ):
        folder.load("""
            @task.batch(memory="1G")
            def work():
                return [
                    Variable.get(each) for each in "ab"]
        """)


@pytest.mark.parametrize(
    ("above", "body", "message"),
    [
        ("NAME = Variable.__name__", "NAME", r"uses NAME \(pipeline.py, line 5\), which uses Variable \(.* line 2\)"),
        ("@task\ndef other(): pass\nhelper = lambda: other()", "helper()", r"other \(.*line 4\).*is Airflow's"),
        ("class C: pass\nC.a = Variable", "C.a", r"uses C .*changed by a statement \(pipeline.py, line 3\)"),
        ("", "missing", r"uses missing \(pipeline.py, line 4\), which is not defined"),
        ("import threading\nfor lock in [threading.Lock()]: pass", "lock", r"uses lock .*cannot pickle '_thread.lock'"),
        ("", "(yield)", "must be a plain function"),
    ],
)
def test_what_cannot_be_sent_is_refused_by_name_and_line(folder, above, body, message):
    module = folder.load(f"{above}\n@task.batch\ndef work():\n    return {body}\n")
    with pytest.raises(InvalidInput, match=message):
        folder.call(module.work)


@pytest.mark.parametrize(
    ("body", "message"),
    [("nonlocal size; size += 1", "line 8: .*nonlocal"), ("return size + outer()", "two things called size")],
)
def test_closure_that_would_mean_something_else_is_refused(folder, body, message):
    module = folder.load(f"""
        size = 1
        outer = lambda: size
        def make():
            size = 2
            @task.batch
            def inner():
                {body}
            return inner
    """)
    with pytest.raises(InvalidInput, match=message):
        folder.call(module.make())


def test_import_of_airflow_inside_the_function_fails_there_with_advice(folder):
    error = folder.call(folder.load("@task.batch\ndef work():\n    import airflow").work).error
    assert 'File "pipeline.py", line 4' in error
    assert error.endswith("as an argument.\n")


def test_end_of_a_long_traceback_names_the_users_line(folder):
    module = folder.load("@task.batch\ndef work():\n    raise ValueError('long\\n' * 40)")
    assert folder.call(module.work).error.endswith('Raised from File "pipeline.py", line 4, in work: ValueError\n')


def test_package_that_inputs_brings_for_pythonpath_is_not_sent_again(folder):
    folder.write(PACKAGE)
    work = folder.load("@task.batch\ndef work():\n    import lab, late").work.override(inputs={"lab": "code/lab"})
    assert "lab/stats.py" in shipped(folder, work)
    assert shipped(folder, work.override(env={"PYTHONPATH": "code"})).keys() == {"batch_dags/pipeline.py", "late.py"}


def test_functions_and_local_classes_can_be_arguments(folder):
    module = folder.load("""
        from dataclasses import dataclass
        from functools import lru_cache, partial
        def add(a, b):
            return a + b
        @lru_cache
        def cached():
            return 5
        def times(factor):
            def scale(x):
                return factor * x
            return scale
        @task.batch
        def apply(*calls):
            return [each() for each in calls]
        @dag
        def pipeline():
            @dataclass
            class Box:
                size: int
                def area(self):
                    return self.size * depth
            depth = 2
            apply(partial(add, 1, 2), cached, partial(times(3), 2), Box(4).area)
    """)
    assert folder.run(folder.spec(module.pipeline().get_task("apply")).files).result == [3, 5, 6, 8]
    with pytest.raises(InvalidInput, match="two closures whose factor differs"):
        folder.call(module.apply, module.times(1), module.times(2))


def test_module_that_only_a_type_checker_or_a_script_imports_is_not_sent(folder):
    guarded = "import typing\nif typing.TYPE_CHECKING:\n    import a\nif __name__ == '__main__':\n    import b"
    folder.write({"guarded.py": guarded, "a.py": "", "b.py": ""})
    work = folder.load("@task.batch\ndef work():\n    import guarded").work
    assert shipped(folder, work).keys() == {"batch_dags/pipeline.py", "guarded.py"}


@pytest.mark.parametrize(
    ("helper", "result"), [("SIZE = 1", 1), ("SIZE = (", 0), ("from airflow.sdk import Variable\nSIZE = Variable", 0)]
)
def test_import_that_the_function_can_do_without_is_sent_only_if_it_can_be(folder, helper, result):
    folder.write({"optional.py": helper})
    module = folder.load("""
        @task.batch
        def size():
            try:
                from optional import SIZE
            except ImportError:
                return 0
            return SIZE
    """)
    assert folder.call(module.size).result == result
