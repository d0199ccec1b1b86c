"""Ways in which a site damages what a command prints."""

from hypothesis import settings
from hypothesis import strategies as st

from airflow_provider_batch._model.errors import Outage

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
OUTAGE = "outage"

odd_text = st.lists(
    st.sampled_from(
        ["7", "12_3", "1.0", " ", "|", "~", "=", "\n", "\r", "\t", '"', "\\", "\x1b[0m", "é", "²", "RUNNING"]
    )
    | st.text(max_size=3),
    max_size=8,
).map("".join)
BANNERS = ["", "quota 82% of 500 GB used", "3 days to the next maintenance", "\x1b[1mWelcome\x1b[0m", "CLUSTER: site"]


def answer(parse, *arguments):
    """What a parser gives, or OUTAGE. Any other error fails the test."""
    try:
        return parse(*arguments)
    except Outage:
        return OUTAGE


def with_lines(data, rows, lines):
    """The rows, with lines drawn from this strategy before, between and after them."""
    return "".join(f"{data.draw(lines)}\n{row}" for row in [*rows, ""])
