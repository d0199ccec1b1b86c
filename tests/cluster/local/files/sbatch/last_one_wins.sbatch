#!/bin/bash
#SBATCH --mem=100 --time=10
#SBATCH --mem=200 -t 20 -o job.out
./probe
