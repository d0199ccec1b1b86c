"""What the clients of all schedulers check of a site's commands, and pass on from them."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable

from airflow_provider_batch._model.errors import InvalidInput, MissingCommand, Outage, SubmitRefused
from airflow_provider_batch._model.submission import Submission

_BAD_ARGUMENTS = re.compile(
    r"(unrecogni[sz]ed|unknown|invalid|illegal|unsupported|no such) (arguments?|options?|flags?)"
    r"|(argument|option|flag|\s-)\S* .*\bnot (supported|allowed|recogni[sz]ed)|usage: (squeue|condor_q)"
    r"|Invalid job format specification",
    re.IGNORECASE,
)
_MOST_WARNINGS = 30


class OtherColumns(Outage):
    """A list of jobs is not in the form that was asked for."""


class QueryCheck:
    """
    Keeps jobs from being submitted to a site whose own query command could not follow them.

    :param is_genuine: passes our arguments along with ``--version``, which costs the scheduler no request
    :param query: a real one, made only if that fails
    """

    def __init__(self, is_genuine: Callable[[], Awaitable[bool]], query: Callable[[], Awaitable[object]]) -> None:
        self._is_genuine, self._query = is_genuine, query
        self._has_passed = False

    async def before_submit(self) -> None:
        try:
            if not self._has_passed and not await self._is_genuine():
                await self._query()
            self._has_passed = True
        except MissingCommand:
            raise
        except Outage as error:
            if isinstance(error, OtherColumns) or _BAD_ARGUMENTS.search(str(error)):
                raise SubmitRefused(f"Jobs could not be followed on this site, so none was made. {error}") from None
            # For any other fault, the submission itself will tell whether the site is down.


def check_release(title: str, version: str, oldest: str) -> None:
    """A version that cannot be read passes."""
    found, least = ([*map(int, re.findall(r"\d+", each)[:2])] for each in (version, oldest))
    if found and found < least:
        raise InvalidInput(f"The site has {title} {version}, which is too old: we need {title} {oldest} or later.")


def pass_on_warnings(submission: Submission, said: str) -> None:
    """Each line once: the jobs of one submission tend to get the same."""
    lines = list(dict.fromkeys(filter(None, map(str.strip, said.splitlines()))))
    for line in lines[:_MOST_WARNINGS]:
        submission.warn(line[:1000])
    if len(lines) > _MOST_WARNINGS:
        submission.warn(f"The scheduler gave {len(lines) - _MOST_WARNINGS} more lines of warnings")
