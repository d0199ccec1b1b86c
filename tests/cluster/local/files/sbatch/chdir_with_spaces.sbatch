#!/bin/bash
#SBATCH -D "raw data"
cat größe*
cd "$SLURM_SUBMIT_DIR" && ./probe
