#!/bin/bash
#SBATCH --chdir=run1
#SBATCH --output=here.out
#SBATCH --input=in.txt
../probe
