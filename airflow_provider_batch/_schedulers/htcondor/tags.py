"""The attributes that we add to a job's ad."""

from __future__ import annotations

KEY = "AirflowBatchKey"
# These let ``find`` rebuild a handle from the queue alone.
DIRECTORY = "AirflowBatchDirectory"
WRAPPED = "AirflowBatchWrapped"
ARRAY = "AirflowBatchArray"
USER_HOLD = "AirflowBatchUserHold"
# Comma-separated names that the job's requirements refer to, so that an edit need not rewrite those.
SITES = "AirflowBatchSites"
EXCLUDED_SITES = "AirflowBatchExcludedSites"
# Set on a throttled array's cluster when it is released. Until then none of its jobs matches a machine.
RELEASED = "AirflowBatchReleased"
