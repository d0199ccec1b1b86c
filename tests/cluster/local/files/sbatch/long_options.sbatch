#!/bin/bash
#SBATCH --job-name=align
#SBATCH --output=align.out
#SBATCH --error=align.err
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=300M
#SBATCH --time=00:10:00
./probe "$@"
echo warning >&2
