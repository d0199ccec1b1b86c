#!/bin/bash
#SBATCH --time=1-2
true
