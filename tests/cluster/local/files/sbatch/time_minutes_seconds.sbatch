#!/bin/bash
#SBATCH --time=01:30
true
