"""Start a Ray head and workers on this machine, send one job with `ray job submit`, and stop them again.

    python cluster/one_machine.py -- fieldmark mine /data/birds --out /data/catalog

The cluster listens on loopback only, needs a token, and contacts nothing. The exit status is the job's.
"""

import argparse
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from joblib import cpu_count

from ray_jobs.private_ray import private_ray

_NODE = {"object_store_memory": 512 * 1024**2, "dashboard_agent_listen_port": 0}


class OneMachine:
    """A head that does no work, and the workers that are added to it."""

    def __init__(self, job_variables: dict[str, str]) -> None:
        from ray.cluster_utils import Cluster

        port = free_port()
        jobs_server = {"include_dashboard": True, "dashboard_port": port, "dashboard_agent_listen_port": free_port()}
        self.nodes = Cluster(initialize_head=True, head_node_args=_NODE | jobs_server | {"num_cpus": 0})
        self.address: str = self.nodes.address
        self.jobs_address = f"http://127.0.0.1:{port}"
        # The job's `fieldmark` and `python` are those of the environment that runs this script.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        self.runtime_env = {"env_vars": job_variables | {"PATH": path}}

    def add_worker(self, cpus: int = 1, gpus: int | None = 0) -> Any:
        return self.nodes.add_node(num_cpus=cpus, num_gpus=gpus, **_NODE)

    def submit(self, command: Sequence[str], variables: dict[str, str] | None = None, log: TextIO | None = None) -> int:
        """Show the job's log, and return its exit status."""
        from ray.job_submission import JobSubmissionClient

        job = f"fieldmark-{secrets.token_hex(4)}"
        submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", self.jobs_address]
        environment = {"env_vars": self.runtime_env["env_vars"] | (variables or {})}
        options = ["--submission-id", job, "--runtime-env-json", json.dumps(environment)]
        words = ["sh", "-c", 'cd "$0" && exec "$@"', Path.cwd(), *command]  # so that relative paths hold
        subprocess.run([*submit, *options, "--", *words], stdout=log, check=False)
        status = JobSubmissionClient(self.jobs_address).get_job_info(job).driver_exit_code
        return 1 if status is None else status


@contextmanager
def one_machine(workers: int, cpus: int = 1) -> Iterator[OneMachine]:
    with private_ray(OneMachine) as cluster:
        try:
            for _ in range(workers):
                cluster.add_worker(cpus)
            yield cluster
        finally:
            cluster.nodes.shutdown()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2, help="worker nodes, which share this machine's cores")
    parser.add_argument("command", nargs="+", help="the job, after --")
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    with one_machine(arguments.workers, max(cpu_count() // arguments.workers, 1)) as cluster:
        return cluster.submit(arguments.command)


if __name__ == "__main__":
    sys.exit(main())
