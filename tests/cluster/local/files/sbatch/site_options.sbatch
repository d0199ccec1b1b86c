#!/bin/bash -l
#SBATCH --partition=short
#SBATCH --account=other
#SBATCH --mail-type=NONE
#SBATCH --no-requeue
./probe "$SLURM_JOB_PARTITION" "$SLURM_JOB_ACCOUNT"
