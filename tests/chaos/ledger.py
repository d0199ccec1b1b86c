"""The jobs' own account of their starts and ends."""

from dataclasses import dataclass

# Usage: job.sh LEDGER SECONDS EXIT_CODE BLOCKS IS_LATE IS_CHAIN IS_IN_PILOTS
# BLOCKS is True, False, or Gate to wait for LEDGER.go.
# With a directory in its place, the exit record lands inside that, where nobody sees it until it is moved out.
SCRIPT = r"""
id=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
of_ad() { sed -n "s/^$1 = //p" "$_CONDOR_JOB_AD"; }
id=${id:-${SLURM_JOB_ID:-$(of_ad ClusterId).$(of_ad ProcId)}}
seconds=$2
[ "$4" = True ] && ! grep -qs ^start "$1" && seconds=7200
exec 9>>"$1"
flock --nonblock 9 || echo "overlap $id" >&9
if [ "$6" = True ] && [ ! -e "$BATCH_CHECKPOINT_DIR/saved" ]; then
    sleep 1 9>&- && touch "$BATCH_CHECKPOINT_DIR/saved" && echo "link $id" >&9 && exit 85
    exit 1
fi
echo "directory $BATCH_DIR" >&9
if [ "$7" = True ]; then
    read -r _ _ _ _ own _ </proc/$$/stat && read -r _ _ _ slot _ </proc/$own/stat
    read -r _ _ _ _ pilot _ </proc/$slot/stat
    printf 'group %s\n' "$pilot" "$own" >&9
fi
echo "start $id" >&9
until [ "$4" != Gate ] || [ -e "$1.go" ]; do sleep 1 9>&- || exit; done
sleep "$seconds" 9>&- || exit
echo "\"$id\"" >"$BATCH_RESULT" || exit
[ "$5" != True ] || mkdir "$BATCH_DIR/.batch/exit"
echo "end $id" >&9
exit "$3"
"""


@dataclass(frozen=True)
class Ledger:
    """
    The scheduler's id of the job behind each start and each end, and behind each start beside a running job.

    ``links`` are the jobs that found no checkpoint, and so only saved one. ``groups`` are, for each start, the process
    group of its pilot and then its own.
    """

    starts: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    overlaps: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @classmethod
    def read(cls, path):
        lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        events = ("start", "end", "overlap", "directory", "link", "group")
        return cls(*(tuple(job for what, job in lines if what == event) for event in events))
