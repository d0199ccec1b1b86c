"""Runs in HyperQueue's environment. Arguments: the number of slots and of items, and a shell command."""

import os
import sys

from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

slots, count, command = sys.argv[1:]
with LocalCluster(os.path.abspath("server"), WorkerConfig(cores=int(slots))) as cluster:
    client, job = cluster.client(), Job()
    for item in range(int(count)):
        # By default it makes two files for each item, which would slow it.
        job.program(["bash", "-c", command], env={"BATCH_ITEM": str(item)}, stdout=None, stderr=None)
    client.wait_for_jobs([client.submit(job)])
