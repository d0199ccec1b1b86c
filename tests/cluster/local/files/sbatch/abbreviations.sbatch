#!/bin/bash
#SBATCH --job=brief
#SBATCH --out=brief.out
#SBATCH --cpus-per-t=2
./probe
