#!/bin/bash
# Trains a network, and carries on after each time limit or preemption:
#
#     sbatch --nodes=4 --ntasks-per-node=32 --mem=64G train.sbatch JOB.yaml [more arguments]
#
# The arguments are those of m3mpi train, unless the first is tune or validate.
# M3MPI_LAUNCHER replaces the srun or mpirun line; {ranks} in it stands for the count.
# M3MPI_REQUEUES is the most restarts.
#SBATCH --job-name=m3mpi
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --output=%x-%j.out
#SBATCH --open-mode=append

warned=0 cancelled=0 step=
trap 'warned=1; [ -z "$step" ] || kill -USR1 "$step"' USR1
trap 'cancelled=1; [ -z "$step" ] || kill -USR1 "$step"' TERM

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

# One thread for each CPU of a task.
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
# Rank 0 compiles the kernels and the others load them, so all nodes must see one cache.
[ -w "${XDG_CACHE_HOME:-$HOME}" ] || export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-$PWD/.kernels}

# Some releases of Slurm leave SLURM_NTASKS unset. The other variable reads like 32(x3),16.
ranks=$(($(tr -d ')(' <<<"${SLURM_TASKS_PER_NODE:-${SLURM_NTASKS:-1}}" | tr 'x,' '*+')))
export SLURM_NTASKS=$ranks SLURM_NPROCS=$ranks
line=${M3MPI_LAUNCHER:-$("${m3mpi[@]}" launcher --ranks "$ranks")} || exit
eval "launcher=(${line//\{ranks\}/$ranks})"
[[ $1 =~ ^(train|tune|validate)$ ]] || set -- train "$@"

status=75
if ((!warned && !cancelled)); then
    # In the background, because bash runs a trap only between commands. A trap also ends `wait`.
    "${launcher[@]}" "${m3mpi[@]}" "$@" &
    step=$!
    until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done
    [ "$status" -lt 128 ] || { wait "$step"; status=$?; }
fi

# Preemption sends the same SIGTERM as scancel, so only Slurm can tell which it was.
preempted=0
if ((status != 0)) && [[ $(this_job) == *" PreemptTime="[0-9]* ]]; then
    preempted=1 cancelled=0
fi

# 75: stopped with a checkpoint. After a warning, ranks that were cut short count the same.
if ((status == 75 || ((warned || preempted) && status != 0 && status != 2))) && ((!cancelled)); then
    if ((preempted || ${SLURM_RESTART_COUNT:-0} < ${M3MPI_REQUEUES:-10})); then
        # One task of an array has the array's id, which would requeue all its tasks.
        id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
        echo "m3mpi: requeueing job $id" >&2
        scontrol requeue "$id"
    else
        echo "m3mpi: no requeues are left; submit the job again to resume" >&2
    fi
fi
exit "$status"
