#!/usr/bin/env bash
#SBATCH --job-name=ldede-patch
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Runs `scan` or `plan` over a job array. Submit the same arguments twice, from a folder that every node shares:
#
#     array=$(sbatch --parsable --array=1-8 ldede-patch.sbatch plan model/ cards.csv --retain prose.txt)
#     sbatch --dependency="afterok:$array" ldede-patch.sbatch plan model/ cards.csv --retain prose.txt
#
# A task of the array writes its part, and the second job combines them. A job that is requeued goes
# on from where it stopped. LDEDE_PATCH names the binary, if it is not on PATH. A job on a GPU needs
# its cores too, since the covariance is factored on them.
set -euo pipefail

if [ -n "${SLURM_CPUS_PER_TASK:-}" ]; then
    export RAYON_NUM_THREADS=$SLURM_CPUS_PER_TASK
fi
# On a GPU, the memory that counts is the GPU's.
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_ON_NODE:-1}))}
if [ "$megabytes" -gt 0 ] && [ -z "${CUDA_VISIBLE_DEVICES:-}" ]; then
    export LDEDE_PATCH_MEMORY=${LDEDE_PATCH_MEMORY:-$((megabytes * 9 / 10))M}
fi

role=(--combine)
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
    role=(--shard auto)
fi
exec "${LDEDE_PATCH:-ldede-patch}" "$@" "${role[@]}"
