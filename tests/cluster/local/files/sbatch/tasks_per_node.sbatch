#!/bin/bash
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
./probe
