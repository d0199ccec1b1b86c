#!/bin/bash
#SBATCH -a 1-8:3%1
#SBATCH -o %3a.out
mkdir only-one || exit 9
./probe
rmdir only-one
