"""Commands and files on this machine. SSH shares the framing, and is tested on a real server."""

import asyncio
import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_provider_batch import Outage
from airflow_provider_batch._transport import files
from airflow_provider_batch._transport.files import Content, Slice
from airflow_provider_batch._transport.local import LocalTransport
from tests.testbed.waiting import is_gone, wait_for

HERE = LocalTransport()
PIECES = [
    b"'",
    b'"',
    b"\\",
    b"\n",
    b"\r",
    b" ",
    b"$(x)",
    b"`",
    b"*",
    b"!",
    b"\x01",
    b"\x7f",
    b"\xc3",
    "é".encode(),
    b"BEGIN",
]
words = st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=8).map(
    lambda pieces: b"".join(pieces).replace(b"\0", b"")
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(words, max_size=5), words, st.binary(), st.sampled_from(["C", "C.UTF-8"]))
@example([], b"\x01\xc2\x01", b"", "C")
def test_any_argv_variable_and_stdin_arrive_byte_for_byte(argv, value, stdin, locale):
    command = ["sh", "-c", 'printf "%s\\0" "$V" "$@"; cat >&2; exit 7', "sh", *map(os.fsdecode, argv)]
    transport = LocalTransport(f"export LC_ALL={locale}")
    answer = asyncio.run(transport.run(command, env={"V": os.fsdecode(value)}, stdin=stdin))
    assert (answer.returncode, answer.stdout.split(b"\0")[:-1], answer.stderr) == (7, [value, *argv], stdin)


@pytest.mark.parametrize("setup", ["echo noise; echo noise >&2; cat", "set -euo pipefail", "set -xv"])
def test_login_setup_leaves_no_trace_in_the_answer(setup):
    run = LocalTransport(f"export A=1; {setup}").run(["sh", "-c", "echo $A; cat; exit 3"], stdin=b"in", env={"T": "t"})
    answer = asyncio.run(run)
    assert (answer.returncode, answer.stdout, answer.stderr) == (3, b"1\nin", b"")


def test_shell_that_ends_early_is_an_outage_and_no_answer():
    with pytest.raises(Outage, match="ended before true had finished: no modules"):
        asyncio.run(LocalTransport("echo no modules; exit 0").run(["true"]))


@pytest.mark.parametrize("then", ["wait", "exit"])
def test_timed_out_command_does_not_live_on(tmp_path, then):
    with pytest.raises(Outage, match="no answer within 3 s"):
        asyncio.run(HERE.run(["sh", "-c", f"sleep 300 & echo $! > pid; {then}"], cwd=str(tmp_path), timeout=3))
    pid = int((tmp_path / "pid").read_text())
    wait_for(lambda: is_gone(pid))


def test_odd_names_and_binary_data_are_written_and_read(tmp_path):
    names = [
        "a b",
        " a ",
        "a /b",
        "-n",
        "*",
        "total",
        "12 x",
        'it\'s "$(x)"',
        "a\\n",
        "t\tb\r",
        "é",
        "\udcff",
        "d/" * 90 + "f",
    ]
    contents = {name: bytes(range(256)) + os.fsencode(name) + b"\n\n" for name in names}
    directory = f"{tmp_path}/new \\t $dir"
    asyncio.run(files.write(HERE, directory, contents))
    found = asyncio.run(files.read(HERE, [Slice(f"{directory}/{name}", 0, 9999) for name in names]))
    assert found == [Content(data, len(data)) for data in contents.values()]
    assert os.stat(f"{directory}/total").st_mode & 0o777 == 0o600


def test_missing_files_among_many_shift_no_answer(tmp_path):
    contents = {str(number): None if number % 50 == 1 else b"x" * number for number in range(900) if number % 7}
    asyncio.run(files.write(HERE, str(tmp_path), contents))
    found = asyncio.run(files.read(HERE, [Slice(f"{tmp_path}/{number}") for number in range(900)]))
    assert [each and each.size for each in found] == [n if contents.get(str(n)) else None for n in range(900)]


def test_more_files_than_one_archive_holds_are_all_written(tmp_path):
    contents = {f"{number % 3}/{number}": str(number).encode() for number in range(5001)}
    asyncio.run(files.write(HERE, str(tmp_path), contents))
    assert {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.glob("*/*")} == contents


def test_slices_of_one_file(tmp_path):
    (path := tmp_path / "f").write_text("0123456789")
    expected = {(0, 3): b"012", (8, 5): b"89", (10, 5): b"", (20, 5): b"", (-3, 3): b"789", (-50, 50): b"0123456789"}
    found = asyncio.run(files.read(HERE, [Slice(""), *(Slice(str(path), *span) for span in expected)]))
    assert found == [None, *(Content(data, 10) for data in expected.values())]


def test_failed_write_names_the_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Outage, match=r"Could not write to .*file/sub"):
        asyncio.run(files.write(HERE, f"{tmp_path}/file/sub", {"a": b""}))


def test_exit_code_124_is_the_commands_own():
    assert asyncio.run(HERE.run(["sh", "-c", "exit 124"])).returncode == 124


def test_stream_carries_more_than_a_pipe_holds_both_ways_at_once():
    sent, received = [bytes([number]) * 300_000 for number in range(10)], []
    answer = asyncio.run(HERE.stream(["sh", "-c", "cat; echo done >&2; exit 3"], source=sent, sink=received.append))
    assert (b"".join(received) == b"".join(sent), answer.returncode, answer.err) == (True, 3, "done")


def test_stream_is_limited_by_its_pauses_and_not_by_its_length():
    received = []
    slow = ["sh", "-c", "for n in 1 2 3 4 5 6 7 8 9 0; do printf $n; sleep 0.7; done; sleep 60"]
    with pytest.raises(Outage, match="made no progress for 6 s"):
        asyncio.run(HERE.stream(slow, sink=received.append, timeout=6))
    assert b"".join(received) == b"1234567890"


def test_stream_to_a_command_that_stops_reading_gives_its_complaint():
    endless = iter(lambda: bytes(100_000), None)
    answer = asyncio.run(HERE.stream(["sh", "-c", "echo full >&2; exit 2"], source=endless))
    assert (answer.returncode, answer.err) == (2, "full")
