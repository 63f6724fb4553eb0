"""Start a Ray head and workers on this machine, send one job with `ray job submit`, and stop them again.

    python cluster/one_machine.py -- fieldmark mine /data/birds --out /data/catalog

The cluster listens on loopback only, needs a token, and contacts nothing. The exit status is the job's.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from ray_jobs.private_ray import private_ray

_MEBIBYTE = 1024**2


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_cluster(workers: int, cpus: int, port: int, job_variables: dict[str, str]) -> tuple[Any, dict[str, str]]:
    from ray.cluster_utils import Cluster

    node = {"object_store_memory": 512 * _MEBIBYTE, "dashboard_agent_listen_port": 0}
    head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": True, "dashboard_port": port}
    cluster = Cluster(initialize_head=True, head_node_args=node | head | {"dashboard_agent_listen_port": free_port()})
    for _ in range(workers):
        cluster.add_node(num_cpus=cpus, num_gpus=0, **node)
    return cluster, job_variables


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2, help="worker nodes, which share this machine's cores")
    parser.add_argument("command", nargs="+", help="the job, after --")
    arguments = parser.parse_args()

    # The job's `fieldmark` and `python` are those of the environment that runs this script.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    port, cpus = free_port(), max((os.cpu_count() or 1) // arguments.workers, 1)
    with private_ray(partial(start_cluster, arguments.workers, cpus, port)) as (cluster, variables):
        try:
            submit = ["ray", "job", "submit", "--address", f"http://127.0.0.1:{port}"]
            environment = ["--runtime-env-json", json.dumps({"env_vars": variables})]
            return subprocess.run([*submit, *environment, "--", *arguments.command], check=False).returncode
        finally:
            cluster.shutdown()


if __name__ == "__main__":
    sys.exit(main())
