"""Journal events as a driver writes them, for more jobs than a test could run."""

from airflow_provider_batch._model.handle import JobHandle
from airflow_provider_batch._model.key import new_key

START = 1_800_000_000


def submitted(owner, job_id, nodes, at=START):
    """One submission of these nodes' first attempts."""
    key, members = new_key(None, owner, 1), tuple(f"{job_id}_{index}" for index in range(len(nodes)))
    handle = JobHandle("batch_local", str(job_id), members, None, key, at, f"/nowhere/{job_id}", array=True)
    claim = {"event": "claim", "handle": handle.to_json(), "nodes": list(nodes), "attempts": [1] * len(nodes)}
    return [{"event": "intent", "key": key}, claim]


def succeeded(node, **details):
    return {"event": "commit", "node": node, "attempt": 1, **details}


def failed(node, stderr, code=1, **details):
    message = f"Local job 1_{node} failed with exit code {code} on n{node % 7} after 2 s. stderr (/a/{node}): {stderr}"
    said = {"verdict": "fail", "cause": "exit", "message": message}
    return {"event": "setback", "node": node, "attempt": 1, **said, **details}
