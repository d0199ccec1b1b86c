#!/bin/bash -p
# Stands in for srun in a local job: runs the command once for each task, and exits with the highest code.

tasks=${SLURM_NTASKS:-1}
while [[ $1 == -* ]]; do
    case $1 in
    --) shift && break ;;
    -n | --ntasks) tasks=$2 && shift ;;
    -n*) tasks=${1#-n} ;;
    --ntasks=*) tasks=${1#*=} ;;
    -[AbBcCdDeFGiJLmMNopqrStTwWx] | --account | --chdir | --constraint | --cpu-bind | --cpus-per-task | --distribution | \
        --error | --export | --gpus | --gpus-per-task | --gres | --hint | --input | --job-name | --mem | --mem-per-cpu | \
        --mpi | --nodelist | --nodes | --ntasks-per-node | --output | --partition | --qos | --time) shift ;;
    esac
    shift
done
if [[ $# == 0 || ! $tasks =~ ^[1-9][0-9]*$ ]]; then
    echo "srun (local backend): give a number of tasks above 0, and a command" >&2
    exit 1
fi

export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks
[ "$tasks" != 1 ] || exec "$@"
pids=() highest=0
for ((task = 0; task < tasks; task++)); do
    SLURM_PROCID=$task SLURM_LOCALID=$task "$@" &
    pids+=($!)
done
for pid in "${pids[@]}"; do
    wait "$pid"
    code=$?
    ((code <= highest)) || highest=$code
done
exit "$highest"
