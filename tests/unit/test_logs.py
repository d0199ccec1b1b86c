"""What the task log and a failure's message show of a job's output."""

import pytest

from airflow_provider_batch._jobs.logs import last_lines
from airflow_provider_batch._model.text import as_on_a_terminal
from airflow_provider_batch._transport.files import Content

BAR = "".join(f"\r{done}/3000" for done in range(3001))


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("\x1b[1;31mError\x1b[0m: no\x1b(B input\n", ["Error: no input"]),
        ("\x1b]8;;https://example.org\x1b\\a link\x1b]8;;\x1b\\ \x1b]0;title\x07b", ["a link b"]),
        (f"begin\n{BAR}\nend\n", ["begin", "3000/3000", "end"]),
        ("1/2\r2/2\r\x1b[K", ["2/2"]),
        ("one\r\n\r\ntwo\r\n", ["one", "", "two"]),
        ("", []),
    ],
    ids=["colours", "link and title", "bar", "bar that returns", "from Windows", "nothing"],
)
def test_output_reads_as_on_a_terminal(output, lines):
    assert as_on_a_terminal(output) == lines


def test_progress_bar_does_not_push_the_error_out_of_a_failure():
    stderr = f"{BAR}\n\x1b[31mValueError: no input\x1b[0m\n{BAR[-500:]}".encode()
    assert last_lines(Content(stderr[-2048:], len(stderr))) == "3000/3000\nValueError: no input\n3000/3000"
