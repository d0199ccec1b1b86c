"""The manual's pages, and the blocks of code in them."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
TUTORIAL = PROJECT / "docs/tutorial.md"


def blocks(text):
    """The language and the content of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def blocks_of(language, page):
    return [content for kind, content in blocks(page.read_text()) if kind == language]
