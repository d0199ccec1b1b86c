"""Reading requirements as people write and save them."""

import pytest

from airflow_provider_batch._model.errors import InvalidInput
from airflow_provider_batch._model.spec import JobSpec
from airflow_provider_batch._staging.python.environments import spec_fields

SAVED = """\
# Größe: a comment that ends in a backslash \\
numpy==2.1.3  # pinned

six==1.17.0 \\
    --hash=sha256:abc
    # via something
tool @ https://example.org/tool.zip#sha256=def
--index-url=https://example.org/simple
"""


def lines(requirements, folder):
    return spec_fields(requirements, "python3", folder)["requirements"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "needs.txt").write_text(SAVED, encoding=encoding, newline=newline)
    assert lines("needs.txt", tmp_path) == [
        "numpy==2.1.3",
        "six==1.17.0     --hash=sha256:abc",
        "tool @ https://example.org/tool.zip#sha256=def",
        "--index-url=https://example.org/simple",
    ]


def test_paths_start_from_the_file_that_names_them(tmp_path):
    (tmp_path / "my needs").mkdir()
    (tmp_path / "my needs/base.txt").write_text("-f wheels\n-cpins.txt\nalpha\n")
    (tmp_path / "my needs/pins.txt").write_text("--no-index\nalpha<2")
    assert lines(["-r 'my needs/base.txt'", "--find-links=~/wheels", "-c https://example.org/c.txt"], tmp_path) == [
        f"--find-links {tmp_path}/my needs/wheels",
        "--no-index",
        "constraint: alpha<2",
        "alpha",
        "--find-links ~/wheels",
        "-c https://example.org/c.txt",
    ]


@pytest.mark.parametrize("nothing", [None, [], (), ["# none yet"]])
def test_no_requirements_need_no_environment(tmp_path, nothing):
    assert spec_fields(nothing, "python3", tmp_path) == {}


@pytest.mark.parametrize(("python", "argv"), [("~/my python", ("~/my python",)), (["env", "py"], ("env", "py"))])
def test_python_is_one_program_or_an_argv(tmp_path, python, argv):
    assert JobSpec(command="true", **spec_fields(["alpha"], python, tmp_path)).python == argv


@pytest.mark.parametrize(
    ("requirements", "words"),
    [
        ("numpy==2.1.3", "packages go in a list"),
        ("git+https://me:hunter22@example.org/tool", "packages go in a list"),
        ({"numpy": "2"}, "must be a list of texts"),
        (["numpy", 2], "must be a list of texts"),
        (["alpha", "-e git+https://me:hunter22@example.org/tool"], "line 2 is an editable install"),
        (["./tool"], "relative path"),
        (["wheels/tool-1-py3-none-any.whl"], "relative path"),
        (["-r"], "one option and one path"),
        (["-f my wheels"], "one option and one path"),
        (["-r missing.txt"], "missing.txt is not a file"),
        (["al\0pha"], "is not text"),
        ("loop.txt", "includes itself"),
        ("large.txt", "larger than the limit"),
        (["-r empty.txt"] * 101, "limit of 100 files"),
    ],
)
def test_bad_requirements_are_refused_by_cause_without_their_passwords(tmp_path, requirements, words):
    (tmp_path / "loop.txt").write_text("-r ./loop.txt")
    (tmp_path / "large.txt").write_text("#" * (2 * 1024**2 + 1))
    (tmp_path / "empty.txt").touch()
    with pytest.raises(InvalidInput, match=words) as refusal:
        lines(requirements, tmp_path)
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize("python", ["", [], 3.12])
def test_an_interpreter_must_be_named(tmp_path, python):
    with pytest.raises(InvalidInput, match="python must name"):
        spec_fields(["alpha"], python, tmp_path)
