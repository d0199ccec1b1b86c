"""Constants that a DAG file needs, kept apart from the code that it does not."""

LOCAL_CONN_ID = LOCAL_CONN_TYPE = "batch_local"

# A trigger that fires before the executor has seen the worker's first step end makes the scheduler fail the task.
SHORTEST_DEFERRAL_SECONDS = 10
