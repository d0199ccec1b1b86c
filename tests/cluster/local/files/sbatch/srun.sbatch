#!/bin/bash
#SBATCH --ntasks=2
srun sh -c 'touch "task$SLURM_PROCID-of-$SLURM_NTASKS"'
srun -n 1 --cpu-bind=none cat data/a.dat
srun --ntasks=1 sh -c 'exit 4' 2>/dev/null
