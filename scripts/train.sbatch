#!/usr/bin/env bash
# A run under Slurm that saves and queues again when it is pre-empted or runs out of time.
#
#   sbatch [--nodes 2] scripts/train.sbatch RUN_DIR --domain or --backbone qwen2.5-7b
#
# stretch-train must be on the path, and RUN_DIR on a file system that all nodes see. The signal must come at least
# one step and one checkpoint before the end.
#SBATCH --job-name=stretch
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

run=${1:?give the folder of the run, and then the flags of stretch-train}
if [ -f "$run/config.toml" ]; then set -- --resume "$run"; else set -- --out "$@"; fi

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR STRETCH_PORT=$((20000 + SLURM_JOB_ID % 10000))

status=0
srun --kill-on-bad-exit --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" stretch-train "$@" || status=$?
# 130: a signal came, and the run is saved.
if ((status == 130)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
