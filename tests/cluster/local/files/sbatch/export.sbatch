#!/bin/bash
#SBATCH --export=ALL,MY_A=1,MY_B=two
./probe
