#!/bin/bash
#SBATCH --array=7,2,4-5
./probe
exit $((SLURM_ARRAY_TASK_ID == 4))
