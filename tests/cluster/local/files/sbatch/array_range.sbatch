#!/bin/bash
#SBATCH --array=0-2
#SBATCH --output=logs/task-%A-%a.out
files=(data/a.dat data/b.dat data/nested/c.txt)
cat "${files[$SLURM_ARRAY_TASK_ID]}"
./probe "${#files[@]}"
