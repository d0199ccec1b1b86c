"""CPU time and memory of the testbed's services."""

from contextlib import suppress

import psutil


def cpu_seconds(processes):
    """Includes the children that they have waited for."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def triggerer_bytes(triggerer):
    """Resident memory of its two Python processes: the one at the database, and the one with the event loop."""
    return sum(process.memory_info().rss for process in triggerer.processes()[:2])


def ssh_masters(since):
    """They detach, so they are no service's descendants."""
    found = psutil.process_iter(["name", "cmdline", "create_time"])
    return [
        each
        for each in found
        if each.info["create_time"] >= since - 2 and "[mux]" in " ".join(each.info["cmdline"] or ())
    ]
