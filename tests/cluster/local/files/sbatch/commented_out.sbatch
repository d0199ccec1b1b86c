#!/bin/bash
# A description comes first.

#SBATCH --job-name=live   # the name in squeue
##SBATCH --mem=5G
# SBATCH --cpus-per-task=4
#SBATCH --output=live.out
set -e
#SBATCH --job-name=too-late
./probe
