#!/bin/bash
#SBATCH --mem=204800K
./probe
