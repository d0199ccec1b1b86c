#!/bin/bash
#SBATCH --mem=lots
true
