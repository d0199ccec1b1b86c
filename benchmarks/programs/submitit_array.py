"""Runs on the site. Arguments: a directory, the job's script, and the number of jobs."""

import json
import sys
import time

import submitit

directory, script, count = sys.argv[1:]
executor = submitit.AutoExecutor(folder=f"{directory}/submitit", cluster="slurm")
function = submitit.helpers.CommandFunction(["bash", script], verbose=False)
jobs = executor.map_array(function, range(int(count)))
seen, total = {}, 0
for job in submitit.helpers.as_completed(jobs):
    total += int(job.result())
    seen[jobs.index(job)] = time.time()
print(json.dumps({"seen": seen, "total": total}))
