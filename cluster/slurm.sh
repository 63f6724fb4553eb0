#!/usr/bin/env bash
# Starts Ray on the nodes of an allocation and runs one command on it. Activate an environment that has Fieldmark, on
# a file system that all nodes mount, and then:
#
#   sbatch cluster/slurm.sh mine /shared/coco --out /shared/catalogs/coco --config cluster/jobs/coco.toml
#
# A job that is requeued, or sent again after its time limit, resumes.
#SBATCH --job-name=fieldmark
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export FIELDMARK_WAIT_SECONDS=${FIELDMARK_WAIT_SECONDS:-300}

# This script runs on the first node. The port keeps apart jobs that share it.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
# Ray counts the GPUs that Slurm leaves visible. Slurm ends these steps with the script.
step=(srun --overlap --cpus-per-task="$SLURM_CPUS_PER_TASK")
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")

"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${start[@]}" --head --port="$port" --include-dashboard=false &
deadline=$((SECONDS + FIELDMARK_WAIT_SECONDS))
await() {
    until "${@:2}" &>/dev/null; do
        ((SECONDS < deadline)) || { echo "Error: $1 did not start within $FIELDMARK_WAIT_SECONDS s." >&2; exit 1; }
        sleep 1
    done
}
await "Ray's head" ray health-check --address="$head:$port"

others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
    "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$head" "${start[@]}" --address="$head:$port" &
fi
# A job checks the nodes that it finds as it starts, and sizes its stages by them.
all_joined='import ray, sys; ray.init(sys.argv[1]); sys.exit(sum(n["Alive"] for n in ray.nodes()) < int(sys.argv[2]))'
await "Ray's workers" python -c "$all_joined" "$head:$port" "$SLURM_JOB_NUM_NODES"

fieldmark "$@" --address="$head:$port"
