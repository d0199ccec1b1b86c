#!/usr/bin/env python3
#SBATCH --job-name=snake
#SBATCH --cpus-per-task=2
import os
import sys

print(sys.argv[1:], os.environ["SLURM_CPUS_PER_TASK"])
