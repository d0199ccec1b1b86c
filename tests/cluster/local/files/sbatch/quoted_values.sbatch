#!/bin/bash
#SBATCH --job-name="two words"
#SBATCH --output='logs/my output.txt'
#SBATCH --comment="not a # comment"
./probe
