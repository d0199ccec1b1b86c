"""What a contestant costs the site, by the site's own counters."""

import math
import re
from contextlib import contextmanager


@contextmanager
def counting(site, kind="slurm"):
    """Gives a dict, which is filled in when the block ends."""
    counts, before = {}, _counters(site, kind)
    yield counts
    counts |= {name: value - before[name] for name, value in _counters(site, kind).items()}
    if counts.get("RPCs", math.inf) < counts["submissions"]:
        raise RuntimeError(f"sdiag's counts are not understood: {counts}")


def _counters(site, kind):
    if kind == "htcondor":  # cluster ids count up by one
        ids = [site.root(*tool, "-af", "ClusterId").stdout for tool in (["condor_q", "-allusers"], ["condor_history"])]
        return {"submissions": max(map(int, " ".join(ids).split()), default=0), "logins": site.ssh_logins()}
    # Of the jobs' owner alone: the node's reports to the controller, and sdiag itself, come from root.
    own = re.search(rf"^\s*{site.ssh.user}\s*\(\s*\d+\) count:(\d+)", site.root("sdiag").stdout, re.MULTILINE)
    return {
        "submissions": site.slurm_rpcs().get("REQUEST_SUBMIT_BATCH_JOB", 0),
        "RPCs": int(own[1]) if own else 0,
        "logins": site.ssh_logins(),
    }
