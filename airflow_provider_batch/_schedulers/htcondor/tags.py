"""The attributes that we add to a job's ad."""

from __future__ import annotations

KEY = "AirflowBatchKey"
# These let ``find`` rebuild a handle from the queue alone.
DIRECTORY = "AirflowBatchDirectory"
WRAPPED = "AirflowBatchWrapped"
ARRAY = "AirflowBatchArray"
USER_HOLD = "AirflowBatchUserHold"
DAG = "AirflowBatchDag"  # on a DAGMan job: the file that it runs
# Comma-separated names that the job's requirements refer to, so that an edit need not rewrite those.
SITES = "AirflowBatchSites"
EXCLUDED_SITES = "AirflowBatchExcludedSites"
# Set on a factory when it is released; until then none of its jobs matches a machine. A hold would not do: HTCondor 25
# ignores it for jobs that a factory makes.
RELEASED = "AirflowBatchReleased"
RELEASES_ITSELF = "AirflowBatchReleasesItself"  # its periodic_release, as if it had been held for long
COUNTS_HOLDS = "AirflowBatchCountsHolds"  # one of its expressions reads NumHolds
UNWATCHED = "AirflowBatchUnwatched"  # true once it is held in a way for which we would cancel it
