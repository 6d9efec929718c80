#!/bin/bash
# One step of a scaling study that `m3mpi scale --slurm --dry-run -o DIR` has laid out:
#
#     sbatch --ntasks=64 scale.sbatch measure DIR --ranks 64
#     sbatch --dependency=afterany:JOBS scale.sbatch report DIR
#
# `measure` launches each run itself, bound to cores, and skips those that DIR already holds.
# M3MPI_LAUNCHER replaces the srun or mpirun line; {ranks} in it stands for the count.
#SBATCH --job-name=m3mpi-scale
#SBATCH --ntasks=1
#SBATCH --time=1:00:00
#SBATCH --requeue
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append

# Settings: load your site's modules, and say how m3mpi is started.
m3mpi=(m3mpi)

# The warm-up run compiles the kernels, so all nodes must see one cache.
[ -w "${XDG_CACHE_HOME:-$HOME}" ] || export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-$PWD/.kernels}

exec "${m3mpi[@]}" "$@"
