#!/bin/bash
# One run on several nodes: sbatch scripts/slurm.sbatch OUTPUT_DIR [key=value ...]
# OUTPUT_DIR must be on a disk that all nodes share. A requeued job finds its run there and resumes.
#SBATCH --job-name=riskrun
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

folder=$1
shift
if [[ -f "$folder/run.json" ]]; then
    command=(resume "$folder")
else
    command=(train "output_dir=$folder" "$@")
fi

leader=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes="$SLURM_NNODES" --nproc-per-node=gpu \
    --rdzv-backend=c10d --rdzv-endpoint="$leader:29500" --rdzv-id="$SLURM_JOB_ID" \
    -m riskrun "${command[@]}"
