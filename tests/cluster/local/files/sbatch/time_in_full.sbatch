#!/bin/bash
#SBATCH --time=1-00:00:01
true
