"""Slurm's codes for why a job waits, in plain words. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta

from airflow_provider_batch._model.resources import Resources
from airflow_provider_batch._model.units import format_duration

OVER_TIME_LIMIT = "PartitionTimeLimit"
# The first that fits counts. The codes are in lower case and without separators, which differ between clients.
_WORDS = {
    "priority": "jobs with a higher priority are ahead of it",
    "resources": "it is next in line, and waits for nodes to become free",
    "dependency": "it waits for the jobs that it depends on",
    "dependencyneversatisfied": "a job that it depends on did not end as it must",
    "begintime": "the time at which it may start has not come",
    "licenses": "it waits for a license",
    "reservation": "its reservation has not begun, or is full",
    "reservationdeleted": "its reservation was deleted",
    "jobarraytasklimit": "its array already runs as many jobs as it may at once",
    "jobhelduser": "its owner has held it",
    "jobheldadmin": "an admin has held it",
    "jobholdmaxrequeue": "it was requeued as often as the site allows",
    "reqnodenotavail.*maintenance.*": "it would not end before the nodes go into maintenance",
    "reqnodenotavail.*|nodedown|nodesrequiredforjobaredown.*": "the nodes that could run it are down or reserved",
    "partitiondown": "{partition} is closed, and starts no jobs",
    "partitioninactive": "{partition} is inactive, and starts no jobs",
    "partitiontimelimit": "it asks for more time than {partition} allows",
    "partitionnodelimit": "{partition} does not allow that number of nodes",
    "partitionconfig": "it asks for more than {partition} allows",
    "badconstraints": "no node has what it asks for",
    "maxmemperlimit": "it asks for more memory than the site allows for a CPU or a node",
    "invalidaccount|accountnotallowed": "its account may not use {partition}",
    "invalidqos|qosnotallowed": "its QOS may not be used in {partition}",
    r"qosmin\w+": "it asks for less than its QOS demands",
    r"(qos|assoc)maxwall\w+": "it asks for more time than its {holder} allows",
    r"(qos|assoc)max\w*per(job|node)(limit)?": "it asks for more than its {holder} allows for one job",
    r"(qos|assoc)grp\w*(?<!run)minutes(limit)?": "the allocation of its {holder} is used up",
    r"(qos|assoc)(max|grp|job|resource)\w+|max\w+peraccount": "running jobs have reached a limit of its {holder}",
}


def explanation(reason: str, asked: Resources, time_limits: Mapping[str, timedelta]) -> str:
    """Empty for a code that we do not know. ``time_limits`` are those of the partitions."""
    if reason == OVER_TIME_LIMIT and asked.walltime:
        limits = {name: time_limits[name] for name in (asked.partition or "").split(",") if name in time_limits}
        if short := [
            f"{name} allows {format_duration(each)}" for name, each in limits.items() if each < asked.walltime
        ]:
            return f"partition {' and '.join(short)}, and it asks for {format_duration(asked.walltime)}"
    code = re.sub(r"[ _,]", "", reason).lower()
    words = next((words for pattern, words in _WORDS.items() if re.fullmatch(pattern, code)), "")
    partition = f"partition {asked.partition}" if asked.partition else "its partition"
    return words.format(partition=partition, holder="QOS" if code.startswith("qos") else "account")
