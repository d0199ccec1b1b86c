#!/bin/bash
#SBATCH --job-name=named
#SBATCH --output=logs/%x-%j-100%%.out
#SBATCH --error=logs/%x-%n-%t-%a.err
echo out
echo err >&2
[ "$SLURM_JOB_ID" = "$SLURM_JOBID" ] && [ -e "logs/named-$SLURM_JOB_ID-100%.out" ]
