#!/bin/bash
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=1gb
./probe
echo "$SLURM_MEM_PER_CPU"
