#!/bin/bash
#SBATCH -J short
#SBATCH -o short.out
#SBATCH -e short.err
#SBATCH -N 1
#SBATCH -n 2
#SBATCH -c1
#SBATCH -t 5
./probe
