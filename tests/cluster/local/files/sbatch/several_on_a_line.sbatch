#!/bin/bash
#SBATCH -J crowded -c 2 --mem 1G --output crowded.out
./probe
