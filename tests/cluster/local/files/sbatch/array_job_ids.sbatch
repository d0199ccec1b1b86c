#!/bin/bash
#SBATCH --array=1-2
#SBATCH --output=/dev/null
# Each element has a job id of its own, and the last has that of the array.
touch "$SLURM_ARRAY_TASK_ID-is-array-$((SLURM_JOB_ID == SLURM_ARRAY_JOB_ID))"
