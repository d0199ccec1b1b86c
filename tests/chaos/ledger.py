"""The jobs' own account of their starts and ends."""

from dataclasses import dataclass

# Usage: job.sh LEDGER SECONDS EXIT_CODE BLOCKS
SCRIPT = r"""
id=${SLURM_JOB_ID:-$(sed -n 's/^ClusterId = //p' "$_CONDOR_JOB_AD")}
seconds=$2
[ "$4" = True ] && [ ! -e "$1" ] && seconds=7200
exec 9>>"$1"
flock --nonblock 9 || echo "overlap $id" >&9
echo "start $id" >&9
sleep "$seconds" 9>&- || exit
echo "\"$id\"" >"$BATCH_RESULT"
echo "end $id" >&9
exit "$3"
"""


@dataclass(frozen=True)
class Ledger:
    """The scheduler's id of the job behind each start and each end, and behind each start beside a running job."""

    starts: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    overlaps: tuple[str, ...] = ()

    @classmethod
    def read(cls, path):
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return cls(*(tuple(job for what, job in lines if what == event) for event in ("start", "end", "overlap")))
