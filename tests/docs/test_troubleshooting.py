"""Each message that the troubleshooting page quotes is part of one string in the source."""

import ast
import re

import pytest

from tests.docs.pages import PROJECT

VARIES = "…"
PAGE = (PROJECT / "docs/troubleshooting.md").read_text()
QUOTED = re.findall(r"^\| (?!Message \|)(.*?) \|", PAGE, re.MULTILINE)


def strings_in(node):
    """With VARIES for the fields of f-strings and log formats, and without docstrings."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else VARIES for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield re.sub(r"%[sd]", VARIES, node.value)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from strings_in(child)


@pytest.fixture(scope="module")
def messages():
    files = PROJECT.glob("airflow_provider_batch/**/*.py")
    return {text for file in files for text in strings_in(ast.parse(file.read_text()))}


def test_every_quoted_message_is_one_that_the_source_gives(messages):
    assert QUOTED
    assert [quote for quote in QUOTED if not any(quote.strip("`") in message for message in messages)] == []
