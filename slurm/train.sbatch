#!/bin/bash
# Trains a network, and carries on after each time limit or preemption:
#
#     sbatch --nodes=4 --ntasks-per-node=32 train.sbatch JOB.yaml [more arguments of m3mpi train]
#
# M3MPI_LAUNCHER replaces the srun or mpirun line, and M3MPI_REQUEUES the count of restarts.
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

# Settings: load your site's modules, and say how m3mpi is started.
m3mpi=(m3mpi)

# One thread for each CPU of a task.
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
# Rank 0 compiles the kernels and the others load them, so all nodes must see one cache.
[ -w "${XDG_CACHE_HOME:-$HOME}" ] || export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-$PWD/.kernels}

line=${M3MPI_LAUNCHER:-$("${m3mpi[@]}" launcher --ranks "${SLURM_NTASKS:-1}")} || exit
eval "launcher=($line)"

# In the background, because bash runs a trap only between commands. A trap also ends `wait`.
"${launcher[@]}" "${m3mpi[@]}" train "$@" &
step=$!
until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done
[ "$status" -lt 128 ] || { wait "$step"; status=$?; }

# Preemption sends the same SIGTERM as scancel, so only Slurm can tell which it was.
preempted=0
if ((status != 0)) && scontrol show job "$SLURM_JOB_ID" | grep -Eq '(^| )PreemptTime=[0-9]'; then
    preempted=1 cancelled=0
fi

# 75: stopped with a checkpoint. After a warning, ranks that were cut short count the same.
if ((status == 75 || ((warned || preempted) && status != 0 && status != 2))) && ((!cancelled)); then
    if ((preempted || ${SLURM_RESTART_COUNT:-0} < ${M3MPI_REQUEUES:-10})); then
        echo "m3mpi: requeueing job $SLURM_JOB_ID" >&2
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "m3mpi: no requeues are left; submit the job again to resume" >&2
    fi
fi
exit "$status"
