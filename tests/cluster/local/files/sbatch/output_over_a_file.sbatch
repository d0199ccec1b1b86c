#!/bin/bash
#SBATCH --output=samples.txt
echo again
