#!/bin/bash
#SBATCH --output=samples.txt/job.out
touch ran
