#!/bin/bash
# One step of a scaling study that `m3mpi scale --slurm --dry-run -o DIR` has laid out:
#
#     sbatch --ntasks=64 --mem=0 scale.sbatch measure DIR --ranks 64
#     sbatch --dependency=afterany:JOBS scale.sbatch report DIR
#
# `measure` launches each run itself, bound to cores, and skips those that DIR already holds.
# M3MPI_LAUNCHER replaces the srun or mpirun line; {ranks} in it stands for the count.
#SBATCH --job-name=m3mpi-scale
#SBATCH --ntasks=1
#SBATCH --time=1:00:00
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append

# sbatch passes on its caller's variables, which may describe another job or one of its ranks.
unset PMI_{SIZE,RANK,FD,PORT,JOBID} PMIX_{RANK,NAMESPACE} "${!PMIX_SERVER_@}" PALS_RANKID \
    "${!OMPI_COMM_WORLD_@}" "${!MPI_LOCAL@}" "${!SLURM_STEP@}" "${!SLURM_PTY_@}" "${!SLURM_CPU_BIND@}"
this_job() { scontrol --oneliner show job "$SLURM_JOB_ID" | grep "^JobId=$SLURM_JOB_ID "; }
if job=$(this_job); then
    [[ $job == *" MinMemoryCPU="[1-9]* ]] || unset SLURM_MEM_PER_CPU
    [[ $job == *" MinMemoryNode="[1-9]* ]] || unset SLURM_MEM_PER_NODE
    [[ $job == *" MemPerTres="* ]] || unset SLURM_MEM_PER_GPU
    [[ $job == *" ArrayJobId="* ]] || unset "${!SLURM_ARRAY_@}"
    [[ $job != *" CPUs/Task=1 "* ]] || unset {SLURM,SRUN}_CPUS_PER_TASK SLURM_TRES_PER_TASK
    [[ $job != *" Restarts=0 "* ]] || unset SLURM_RESTART_COUNT
fi
# The ranks get this script's environment, even after --export=NONE.
export SLURM_EXPORT_ENV=ALL SRUN_EXPORT_ENV=ALL

# Settings: load your site's modules, and say how m3mpi is started.
m3mpi=(m3mpi)

# The warm-up run compiles the kernels, so all nodes must see one cache.
[ -w "${XDG_CACHE_HOME:-$HOME}" ] || export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-$PWD/.kernels}

exec "${m3mpi[@]}" "$@"
