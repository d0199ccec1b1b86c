"""
Train a small neural network for longer than one job may run.

It learns which of two interleaved spirals a point is on. Each job is warned a few seconds after it starts, saves the
weights and asks to be continued, so the training takes three jobs. On a cluster, give hours and leave `before` out.
"""

import json
import math
import os
import random
import time

from airflow.sdk import DAG, task

HIDDEN, RATE = 24, 0.05
SECONDS, JOB_SECONDS = 12, 5


def spiral_point(chance):
    side, turn = chance.choice((-1, 1)), chance.uniform(0.5, 2 * math.pi)
    return side * turn * math.cos(turn) / 3, side * turn * math.sin(turn) / 3, side


def forward(neurons, x, y):
    hidden = [math.tanh(a * x + b * y + c) for a, b, c, _ in neurons]
    return hidden, math.tanh(sum(value * neuron[3] for value, neuron in zip(hidden, neurons)))  # noqa: B905 (Python 3.9)


def learn(neurons, x, y, side):
    hidden, guess = forward(neurons, x, y)
    error = RATE * (side - guess)
    for value, neuron in zip(hidden, neurons):  # noqa: B905
        back = error * neuron[3] * (1 - value * value)
        neuron[:] = neuron[0] + back * x, neuron[1] + back * y, neuron[2] + back, neuron[3] + error * value


def save(state, file):
    """A job that is killed half way through this leaves the checkpoint before it whole."""
    file.with_suffix(".new").write_text(json.dumps(state))
    file.with_suffix(".new").replace(file)


with DAG("batch_training", params={"conn_id": "batch_local"}, tags=["batch"], doc_md=__doc__):

    @task.batch(conn_id="{{ params.conn_id }}", memory="100M", walltime="1m", checkpoint={"before": 60 - JOB_SECONDS})
    def train(job):
        file, chance = job.checkpoint_dir / "state.json", random.Random(os.environ["BATCH_CONTINUATION"])
        if file.exists():
            state = json.loads(file.read_text())
        else:
            state = {"seconds": 0, "neurons": [[chance.gauss(0, 1) for _ in range(4)] for _ in range(HIDDEN)]}
        while state["seconds"] < SECONDS:
            began = time.monotonic()
            for _ in range(500):
                learn(state["neurons"], *spiral_point(chance))
            state["seconds"] += time.monotonic() - began
            if job.should_stop:
                save(state, file)
                print(f"Saved after {state['seconds']:.0f} s of training")
                job.continue_later()
        unseen = [spiral_point(chance) for _ in range(1000)]
        accuracy = sum(forward(state["neurons"], x, y)[1] * side > 0 for x, y, side in unseen) / len(unseen)
        return {"accuracy": accuracy, "jobs": int(os.environ["BATCH_CONTINUATION"]) + 1}

    train()
