#!/bin/bash
#SBATCH --job-name=squares
#SBATCH --array=1-3
#SBATCH --mem=100M
#SBATCH --time=5

arguments=("$@")
number=$(($1 + SLURM_ARRAY_TASK_ID))
echo "Got ${#arguments[@]} argument; squaring $number"
echo $((number * number)) > "$BATCH_RESULT"
