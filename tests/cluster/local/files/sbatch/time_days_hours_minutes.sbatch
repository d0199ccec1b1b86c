#!/bin/bash
#SBATCH --time=0-1:30
true
