"""Connection types are found through entry points, and the core knows none of them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import airflow_provider_batch
from airflow_provider_batch import BatchHook, InvalidInput
from airflow_provider_batch._model import conn_types
from airflow_provider_batch._model.settings import Settings
from airflow_provider_batch.get_provider_info import get_provider_info

SOURCE = Path(airflow_provider_batch.__file__).parent
OURS = {"slurm", "htcondor", "batch_local", "gridengine"}
DECLARE = "from airflow_provider_batch.schedulers import *\nTYPE = "


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a package on the path, as pip would."""

    def install(package, conn_type, code):
        (tmp_path / f"{package}.py").write_text(code)
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{conn_types.GROUP}]\n{conn_type} = {package}:TYPE\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, package, raising=False)
        conn_types.installed.cache_clear()

    yield install
    conn_types.installed.cache_clear()


def try_connection(monkeypatch, conn_type, **extra):
    monkeypatch.setenv("AIRFLOW_CONN_TRIED", json.dumps({"conn_type": conn_type, "extra": extra}))
    return BatchHook("tried").status([])


def forms():
    return {each["connection-type"] for each in get_provider_info()["connection-types"]}


@pytest.mark.parametrize(
    ("code", "why", "has_form"),
    [
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'", False),
        ("raise SystemExit(3)", "SystemExit", False),
        ("TYPE = (", "SyntaxError", False),
        ("TYPE = 5", "is not a ConnectionType", False),
        (DECLARE + "ConnectionType(None, 'a:b')", "has the wrong type", False),
        (DECLARE + "ConnectionType('T', 'a:b', extras=[Extra('a', 'A', 'text', '')])", "has the wrong type", False),
        (DECLARE + "ConnectionType('T', 'gone:Scheduler')", "importing gone:Scheduler", True),
        (DECLARE + "ConnectionType('T', 'a:b', settings='theirs:Gone')", "importing theirs:Gone", True),
        (DECLARE + "ConnectionType('T', 'a:b', settings='builtins:dict')", "is not a subclass of Settings", True),
        (DECLARE + "ConnectionType('T', 'airflow_provider_batch.schedulers:CommandScheduler')", "abstract", True),
    ],
)
def test_broken_package_spoils_only_its_own_connections(install, monkeypatch, code, why, has_form):
    install("theirs", "broken", code)
    with pytest.raises(InvalidInput, match=f"type broken cannot be used: .*{why}.* Mend or upgrade theirs"):
        try_connection(monkeypatch, "broken")
    assert forms() == OURS | ({"broken"} if has_form else set())
    assert [try_connection(monkeypatch, each) for each in OURS] == [[]] * 4


def test_type_that_two_packages_add_is_refused_unless_it_is_ours(install, monkeypatch):
    for package, conn_type in [("one", "twice"), ("other", "twice"), ("rival", "slurm")]:
        install(package, conn_type, DECLARE + "ConnectionType('T', 'a:b')")
    with pytest.raises(InvalidInput, match=r"Both \w+ and \w+ add the connection type twice"):
        try_connection(monkeypatch, "twice")
    assert try_connection(monkeypatch, "slurm") == []


def test_our_types_take_each_others_extras_and_no_outsiders(install):
    install("theirs", "new", DECLARE + "ConnectionType('T', 'a:b', extras=[Extra('lane', 'Lane', 'string', '')])")
    for conn_type in OURS:
        Settings.parse({"slots": 2, "pool": "p", "gpu_resource": "g"}, conn_id="c", conn_type=conn_type)
    for conn_type, extra in [("slurm", "lane"), ("new", "pool")]:
        with pytest.raises(InvalidInput, match=f"Unknown extra '{extra}'"):
            Settings.parse({extra: "x"}, conn_id="c", conn_type=conn_type)


def test_unknown_type_is_refused_with_those_that_there_are():
    with pytest.raises(InvalidInput, match=r"has type 'ssh', and must have one of .*gridengine"):
        Settings.parse({}, conn_id="c", conn_type="ssh")


def test_forms_offer_every_extra_that_all_types_share():
    offered = {name for form in get_provider_info()["connection-types"] for name in form["conn-fields"]}
    assert set(Settings.extra_names()) <= offered


def files_with(pattern):
    files = [path for path in SOURCE.rglob("*") if path.suffix in (".py", ".sh", ".js")]
    return {path.relative_to(SOURCE).parts[:2] for path in files if re.search(pattern, path.read_text())}


def test_only_its_own_folder_knows_of_grid_engine():
    assert files_with(r"(?i)grid.?engine|\bSGE_|\bq(sub|stat|acct)\b") == {("_schedulers", "gridengine")}


def test_core_reads_no_extra_of_one_scheduler_and_tests_for_no_type():
    own = {each.name for declared in conn_types.working().values() for each in declared.extras}
    read = files_with(rf"settings\.({'|'.join(own - set(Settings.extra_names()))})\b")
    assert {parts[0] for parts in read} == {"_schedulers"}
    # The others are the hooks, operators and command for one scheduler's own files, and the exports of those.
    named = {parts[0] for parts in files_with(r"""["'](slurm|htcondor)["']""")}
    assert named == {"_schedulers", "hooks", "operators", "cli"}


def test_provider_info_loads_no_scheduler_and_no_large_library():
    code = (
        "import sys; from airflow_provider_batch.get_provider_info import get_provider_info as get\n"
        "print(len(get()['connection-types']), *sys.modules)"
    )
    count, *loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert count == "4"
    assert not {"airflow", "asyncio", "pydantic", "airflow_provider_batch._schedulers.base"} & set(loaded)
