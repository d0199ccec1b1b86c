#!/bin/bash
#SBATCH --output=both.txt
echo out
echo err >&2
echo out again
