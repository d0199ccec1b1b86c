#!/bin/bash
#SBATCH --output=new/deep/job.out
echo made
