"""What crosses between Airflow and functions, and from one function to the next."""

import json
import math
import subprocess
import sys
import uuid
from collections import Counter, OrderedDict, namedtuple
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pendulum
import pytest
from airflow.sdk.serde import deserialize, serialize

from airflow_provider_batch import InvalidInput, cluster_file
from airflow_provider_batch._model.references import is_reference, references_in
from airflow_provider_batch.operators._python import for_xcom
from tests.testbed.pythons import NEWER, OLDEST, python_of

ECHO = """
    @task.batch
    def echo(value):
        return value
    @task.batch
    def shown(value):
        return repr(value)
    @task.batch
    def made(expression):
        import collections, datetime, decimal, pathlib
        return eval(expression)
"""
MODELS = """
    import decimal, enum
    from dataclasses import dataclass
    from pathlib import Path
    import lab.scale

    OFFSET = 10

    class Kind(enum.Enum):
        PLAIN = 1

    @dataclass
    class Model:
        weight: int
        file: Path = None
        kind: Kind = Kind.PLAIN

        def score(self):
            return lab.scale.scaled(self.weight) + OFFSET

    @task.batch
    def train(start=None):
        Path("weights").write_text(str(decimal.Decimal(3)))
        return Model(start.weight if start else 3, Path("weights"))

    @task.batch
    def score(model):
        import sys
        return [model.score(), model.file.read_text(), model.kind.name, "decimal" in sys.modules]

    @task.batch
    def check(model):
        return [isinstance(model, Model), model.kind is Kind.PLAIN]

    @task.batch
    def only_kind(model):
        return [model.kind is Kind.PLAIN, model.score()]

    @task.batch
    def hand_on(model):
        return model
"""
LAB = {
    "lab/__init__.py": "",
    "lab/scale.py": "from settings import FACTOR\ndef scaled(x):\n    return FACTOR * x\n",
    "settings.py": "from airflow.sdk import Variable\nFACTOR = 2\nOTHER = 3\n",
}


def through_xcom(value):
    return deserialize(json.loads(json.dumps(serialize(for_xcom(value)), allow_nan=False)))


def test_json_values_cross_as_they_are_and_tuples_as_lists(folder):
    given = [None, True, 1, 2.5, "é", (1, (2,)), range(2), namedtuple("Pair", "a b")(1, 2), OrderedDict(b=1, a={})]
    assert folder.call(folder.load(ECHO).echo, given).result == json.loads(json.dumps(given, default=list))


def test_dates_sets_and_ids_cross_as_themselves_through_an_xcom(folder):
    given = [
        datetime(2030, 1, 2, 3, 4, 5, 6),
        datetime(2030, 1, 2, tzinfo=timezone.utc),
        datetime(2030, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30))),
        datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
        pendulum.datetime(2030, 6, 1, tz="America/New_York"),
        *(date(2030, 1, 2), timedelta(days=-1, microseconds=1), pendulum.duration(hours=2), uuid.UUID(int=7)),
        *({1, "a", (2, date(2030, 1, 1))}, frozenset()),
    ]
    returned = through_xcom(folder.call(folder.load(ECHO).echo, given).result)
    assert [each.isoformat() for each in returned[:5]] == [each.isoformat() for each in given[:5]]
    assert returned[5:] == given[5:]
    assert returned[3].tzinfo.key == "Europe/Berlin"


@pytest.mark.parametrize(
    "expression",
    [
        "[float('nan'), float('inf'), -float('inf')]",
        "{1: 'a', (2, 3): {None: datetime.date(2030, 1, 1)}}",
        "{'__classname__': 1}",
        "{'batch_value': 'set', 'value': [1]}",
        "[2**70, 'a\\0b', '\\ud800', {'a\\0': 1}]",
        "[b'bytes', 1j, decimal.Decimal('1.10'), datetime.time(1), {b'key'}]",
        "[datetime.datetime.min, datetime.datetime.max, datetime.timedelta.max]",
    ],
)
def test_what_an_xcom_would_refuse_or_alter_reaches_the_next_function_unchanged(folder, expression):
    module = folder.load(ECHO)
    passed = through_xcom(folder.call(module.made, expression).result)
    assert folder.call(module.shown, passed).result == folder.call(module.made, f"repr({expression})").result


def test_arguments_that_json_lacks_arrive_as_they_were_given(folder):
    given = [math.inf, {1: b"x"}, 2**70, "a\0", Path("relative/x"), Counter({(1, 2): 3}).most_common, slice(Path("/a"))]
    expected = repr(given).replace("PosixPath", "Path")
    assert folder.call(folder.load(ECHO).shown, given).result.replace("PosixPath", "Path") == expected


@pytest.mark.parametrize("value", [{"batch_value": "set", "value": [[]]}, {"batch_value": "datetime", "value": 3}])
def test_tag_that_a_job_has_made_up_is_left_as_it_is(value):
    assert for_xcom([value]) == [value]


def test_numpy_scalars_are_numbers_and_arrays_stay_behind(folder):
    folder.python = [sys.executable]
    module = folder.load("""
        import numpy as np
        @task.batch
        def make(count, start):
            return {"n": np.int32(count), "ok": np.bool_(1), "mean": np.float32(0.5), "all": start + np.arange(count)}
        @task.batch
        def total(made):
            return made["all"].sum()
    """)
    made = folder.call(module.make, np.int64(1000), np.ones(1000)).result
    assert (made["n"], made["ok"], made["mean"], made["all"]["pickle"]["type"]) == (1000, True, 0.5, "numpy.ndarray")
    assert folder.call(module.total, made).result == 500500


def test_odd_values_of_a_list_share_a_file_and_can_each_be_passed_on(folder):
    module = folder.load(ECHO)
    made = folder.call(module.made, "[bytes([n]) for n in range(200)]").result
    assert (len(made), len({each["path"] for each in made})) == (200, 1)
    assert folder.call(module.shown, made[97]).result == "b'a'"


@pytest.mark.parametrize("expression", ["[b''] * 2000", "list(range(3000))", "eval('[' * 150 + ']' * 150) * 30"])
def test_too_much_for_an_xcom_is_one_pickle(folder, expression):
    module = folder.load(ECHO)
    made = folder.run(folder.spec(folder.operator(module.made, expression), limit=8000).files).result
    assert is_reference(made)
    assert folder.call(module.shown, made).result == repr(eval(expression))


def test_large_dict_keeps_its_keys_and_its_small_values(folder):
    operator = folder.operator(folder.load(ECHO).made, "{'score': 1, 'rows': list(range(3000))}")
    made = folder.run(folder.spec(operator, limit=8000).files).result
    assert (made["score"], is_reference(made["rows"])) == (1, True)


def test_value_that_holds_itself_crosses_both_ways(folder):
    module, given = folder.load(ECHO), [1]
    given.append(given)
    operator = folder.operator(module.echo, None)
    vars(operator)["op_args"] = [given]  # Airflow would look for XComs in it without end
    assert folder.call(module.shown, folder.run(folder.spec(operator).files).result).result == "[1, [...]]"


def test_what_cannot_be_pickled_is_named(folder):
    module = folder.load(ECHO)
    assert "the return value['a'][1] is neither JSON nor" in folder.call(module.made, "{'a': [1, lambda: 0]}").error
    with pytest.raises(InvalidInput, match=r"The argument value\[0\] is neither JSON nor .* 'generator'"):
        folder.call(module.echo, [(each for each in "")])
    with pytest.raises(InvalidInput, match="Variable is Airflow's"):
        folder.call(module.echo, module.Variable)
    with pytest.raises(InvalidInput, match="it holds a reference"):
        folder.call(module.echo, slice(cluster_file("/a")))


def test_paths_leave_as_references_and_references_arrive_as_paths(folder, tmp_path):
    module = folder.load("""
        from pathlib import Path
        @task.batch
        def work(given):
            Path("out").write_text(given["in"][0].read_text())
            return {"own": [Path("out"), Path("out").resolve(), Path()], "given": given["in"][0]}
    """)
    (tmp_path / "carried/data").mkdir(parents=True)
    (tmp_path / "carried/data/in").write_text("text")
    files = folder.spec(folder.operator(module.work, {"in": [cluster_file("/data/in")]})).files
    ended = folder.run(files, {"BATCH_CARRIED": tmp_path / "carried"})
    written = json.loads((ended.directory / "result").read_text())
    assert [each["path"] for each in references_in(written)] == ["out", "out", ".", "/data/in"]
    assert (ended.directory / "out").read_text() == "text"


def test_returned_path_with_nothing_there_fails_by_name(folder):
    error = folder.call(folder.load(ECHO).made, "{'a': pathlib.Path('/no/such')}").error
    assert "the return value['a'] is the path /no/such, and nothing is there" in error


@pytest.mark.parametrize(("writer", "reader"), [(OLDEST, NEWER), (NEWER, OLDEST)])
def test_object_takes_its_class_and_its_paths_to_another_python(folder, writer, reader):
    folder.write(LAB)
    module, folder.python = folder.load(MODELS), [python_of(writer)]
    model = folder.call(module.train, module.Model(4, Path("/unused"))).result
    assert (model["pickle"]["python"], len(list(references_in(model)))) == (writer, 2)
    folder.python = [python_of(reader)]
    assert folder.call(module.score, model).result == [18, "3", "PLAIN", False]
    assert folder.call(module.check, model).result == [True, True]


def test_object_works_where_only_some_of_its_code_is_known_or_none(folder):
    folder.write(LAB)
    module = folder.load(MODELS)
    model = folder.call(module.hand_on, folder.call(module.train).result).result
    assert folder.call(module.only_kind, model).result == [True, 16]
    text = "from settings import OTHER\n@task.batch\ndef use(model):\n    return model.score() + OTHER"
    assert folder.call(folder.load(text, "another-dag.py").use, model).result == 19


def test_pickle_that_cannot_be_loaded_names_both_pythons(folder):
    module, folder.python = folder.load(ECHO), [python_of(NEWER)]
    made = folder.call(module.made, "ExceptionGroup").result
    folder.python = [python_of(OLDEST)]
    assert "pickled by Python 3.13, and this job's Python 3.9 cannot load it" in folder.call(module.echo, made).error


def test_pickle_of_a_newer_release_is_refused_by_its_version(folder):
    module = folder.load(ECHO)
    made = folder.call(module.made, "b''").result
    made["pickle"]["version"] += 1
    assert "format version 2. Upgrade" in folder.call(module.echo, made).error


def test_pickle_of_format_1_opens(folder):
    sample = Path(__file__).with_name("format_1")
    model = json.loads((sample / "reference.json").read_text().replace("SAMPLE", str(sample)))
    module = folder.load("@task.batch\ndef use(model):\n    return model.score(), model.file.read_text()")
    assert folder.call(module.use, model).result == [16, "3"]


def test_equal_arguments_are_encoded_alike_in_every_process():
    program = """
import argparse, sys
from airflow_provider_batch._staging.python.arguments import Arguments
class Node: pass
nodes = [Node() for _ in range(5)]
for name, node in zip("abcde", nodes):
    node.name, node.others = name, set(nodes)
word = "ab" if sys.argv[1] == "1" else "".join(["a", "b"])
value = [set("abcdef"), argparse.Namespace(a=set("abcdef"), b=["ab", word], c=nodes)]
print(Arguments(lambda _: None).whole(value, ""))
"""
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", program, each], env={"PYTHONHASHSEED": each}, cwd=Path(__file__).parents[3]
        )
        for each in "123"
    }
    assert len(printed) == 1


def test_container_with_a_class_of_its_own_keeps_it_if_it_is_not_json(folder):
    module = folder.load("""
        class Found(dict):
            pass
        @task.batch
        def make():
            return [Found(x=1), Found(x=b"")]
        @task.batch
        def kinds(values):
            return [type(each).__name__ for each in values]
    """)
    assert folder.call(module.kinds, folder.call(module.make).result).result == ["dict", "Found"]


def test_class_from_a_whole_module_reaches_a_function_of_that_module(folder):
    folder.write({"shapes.py": "class Box:\n    size = 2\ndef size_of(box):\n    return box.size\n"})
    module = folder.load(
        "import shapes\nuse = task.batch(shapes.size_of)\n@task.batch\ndef make(): return shapes.Box()"
    )
    assert folder.call(module.use, folder.call(module.make).result).result == 2
