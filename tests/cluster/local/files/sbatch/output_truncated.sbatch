#!/bin/bash
#SBATCH --output=samples.txt --open-mode=truncate
echo only
