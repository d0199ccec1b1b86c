"""HTCondor's hold codes, by what would heal the job."""

from __future__ import annotations

import errno
import re

from airflow_provider_batch._model.status import Hold

SPOOLING = 16
OUTPUT_TRANSFER = 12
_INPUT_TRANSFER = 13
_OUT_OF_RESOURCES = 34
JOB_POLICY = 3
_POLICIES = (JOB_POLICY, 21, 26)  # the job's, the machine's, the schedd's

_BY_CODE = {
    0: Hold.PERMANENT,  # a $$() macro that does not expand
    1: Hold.PERSON,
    4: Hold.CREDENTIAL,
    5: Hold.PERMANENT,  # the job's policy is undefined
    6: Hold.PERMANENT,  # the program does not start
    **dict.fromkeys((7, 8, 9, 10), Hold.PERMANENT),  # stdin, stdout or stderr does not open
    11: Hold.TRANSIENT,  # a garbled transfer acknowledgement
    14: Hold.PERMANENT,  # no initial directory
    15: Hold.SUBMITTED,
    17: Hold.PERMANENT,  # the shadow does not fit the job
    18: Hold.TRANSIENT,  # a garbled transfer go-ahead
    19: Hold.TRANSIENT,  # the machine's prepare hook
    20: Hold.PERMANENT,  # the deferred start was missed
    22: Hold.PERMANENT,  # the event log does not open
    23: Hold.PERMANENT,  # no such user account
    24: Hold.PERMANENT,  # no compatible shadow
    25: Hold.PERMANENT,  # bad cron settings
    27: Hold.PERMANENT,  # the schedd's policy is undefined
    32: Hold.PERMANENT,  # too much input
    33: Hold.PERMANENT,  # too much output
    35: Hold.PERMANENT,  # bad container image
    36: Hold.TRANSIENT,  # a checkpoint failed
    45: Hold.TRANSIENT,  # the machine's container test
    46: Hold.WALLTIME,
    47: Hold.WALLTIME,
    48: Hold.TRANSIENT,  # the shadow's prepare hook
}
# The subcodes of the policies that ship with HTCondor.
_BY_SUBCODE = {102: Hold.MEMORY, 103: Hold.WALLTIME, 104: Hold.DISK}
_BY_TEXT = {
    Hold.MEMORY: re.compile(r"memory|ResidentSetSize|\b(oom|rss)\b", re.IGNORECASE),
    Hold.DISK: re.compile(r"disk|scratch", re.IGNORECASE),
    Hold.WALLTIME: re.compile(
        r"wall.?(clock|time)|run.?time|time.?limit|(execut\w+|job) (time|duration)", re.IGNORECASE
    ),
    Hold.CREDENTIAL: re.compile(r"(proxy|credential|token).*expir|expired.*(proxy|credential|token)", re.IGNORECASE),
}
_FILE_IS_WRONG = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)


def classify(code: int | None, subcode: int | None, reason: str) -> Hold:
    if code in (OUTPUT_TRANSFER, _INPUT_TRANSFER):
        if subcode in _FILE_IS_WRONG:
            return Hold.PERMANENT
        return Hold.CREDENTIAL if _BY_TEXT[Hold.CREDENTIAL].search(reason) else Hold.TRANSIENT
    if code == _OUT_OF_RESOURCES:
        return _named_resource(subcode, reason) or Hold.MEMORY
    if code in _POLICIES:
        return _named_resource(subcode, reason) or Hold.OTHER
    if re.search(r"\bjob not found\b", reason, re.IGNORECASE) and code != 1:
        return Hold.PERMANENT  # a grid job that its remote site has forgotten
    return _BY_CODE.get(-1 if code is None else code, Hold.OTHER)


def _named_resource(subcode: int | None, reason: str) -> Hold | None:
    """A policy with no reason of its own is quoted whole, so one that names several resources tells nothing."""
    named = [hold for hold, pattern in _BY_TEXT.items() if pattern.search(reason)]
    return _BY_SUBCODE.get(subcode or 0) or (named[0] if len(named) == 1 else None)
