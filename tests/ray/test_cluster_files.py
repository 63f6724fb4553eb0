"""What an operator applies is well formed, keeps the token on, and publishes no dashboard."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from importlib.resources import files
from pathlib import Path
from unittest.mock import Mock, patch

import jsonschema
import pytest
import typer
import yaml

from mining.collection import SourceOptions
from mining.settings import Settings
from ray_jobs.cli import app

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
LAUNCHER = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
RAY_JOB = yaml.safe_load((CLUSTER / "kuberay.yaml").read_text())


def test_the_launcher_file_fits_rays_schema():
    jsonschema.validate(LAUNCHER, json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text()))
    assert LAUNCHER["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in LAUNCHER["head_start_ray_commands"][-1]


def test_the_head_may_pass_the_workers_their_role():
    assert all("IamInstanceProfile" in kind["node_config"] for kind in LAUNCHER["available_node_types"].values())
    policy = json.loads((CLUSTER / "aws-head-policy.json").read_text())
    assert "iam:PassRole" in [statement["Action"] for statement in policy["Statement"]]


def test_the_launcher_gives_a_workers_container_its_gpu_and_the_token():
    """Ray's own code makes the `docker run`, from what a GPU machine and the image would answer."""
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    image = (CLUSTER / "Dockerfile").read_text()
    variables = [word for line in image.splitlines() if line.startswith("ENV ") for word in line.split()[1:]]
    answers = {"command -v": "docker", ".Config.Env": json.dumps(variables), ".Runtimes": "nvidia-container-runtime"}
    ssh = Mock(cluster_name="fieldmark")
    ssh.run.side_effect = lambda command, **_: "".join(answers[key] for key in answers if key in command).encode()
    with patch("ray.autoscaler._private.command_runner.SSHCommandRunner", return_value=ssh):
        runner = DockerCommandRunner(LAUNCHER["docker"] | {"disable_shm_size_detection": True})
    runner.run_init(as_head=False, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    [started] = [call.args[0] for call in ssh.run.call_args_list if "docker run" in call.args[0]]
    assert all(
        part in started for part in ("--runtime=nvidia", "NVIDIA_VISIBLE_DEVICES=all", ":/home/ray/.ray/auth_token")
    )
    assert "openssh-client" in image


def closed(schema):
    """Kubernetes refuses unknown fields, which JSON Schema allows."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return {name: closed(part) for name, part in schema.items()} | strict


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="set KUBERAY_CRD to KubeRay's ray.io_rayjobs.yaml")
def test_the_ray_job_fits_kuberays_schema():
    versions = yaml.load(Path(os.environ["KUBERAY_CRD"]).read_text(), yaml.CSafeLoader)["spec"]["versions"]
    [schema] = [closed(version["schema"]["openAPIV3Schema"]) for version in versions if version["name"] == "v1"]
    jsonschema.validate(RAY_JOB, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(RAY_JOB | {"spec": RAY_JOB["spec"] | {"entrypiont": ""}}, schema)


def test_the_ray_job_is_private_and_its_command_parses():
    cluster = RAY_JOB["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert (cluster["headGroupSpec"]["serviceType"], cluster["headGroupSpec"]["enableIngress"]) == ("ClusterIP", False)
    _, name, *words = shlex.split(RAY_JOB["spec"]["entrypoint"])
    config = typer.main.get_command(app).commands[name].make_context(name, words).params["config"]
    assert (CLUSTER / Path(config).relative_to("/opt/fieldmark")).is_file()


@pytest.mark.parametrize("name", ["coco", "travel"])
def test_a_job_config_is_valid(name):
    settings = Settings.model_validate(tomllib.loads((CLUSTER / f"jobs/{name}.toml").read_text()))
    assert SourceOptions.model_validate(settings.source).format


def test_the_image_copies_every_package_of_the_wheel():
    lines = (CLUSTER / "Dockerfile").read_text().splitlines()
    copied = {source for line in lines if line.startswith("COPY") for source in line.split()[1:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]} <= copied
    assert all((ROOT / source).exists() for source in copied)


def run_slurm_script(folder, **variables):
    """With stand-ins for Slurm and for Ray. Each step takes a second to start its nodes."""
    stand_ins = {
        "srun": f'echo "srun ${{#RAY_AUTH_TOKEN}} $*"; sleep 1; seq "${{3#--nodes=}}" >>{folder}/nodes',
        "ray": f"test -s {folder}/nodes",
        "python": f'PYTHONPATH={folder} exec {sys.executable} "$@"',
        "fieldmark": f'printf "<%s>" "$(wc -l <{folder}/nodes)" "$@"; exit 3',
    }
    for name, body in stand_ins.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "ray.py").write_text(f"init = str\nnodes = lambda: [{{'Alive': True}} for _ in open('{folder}/nodes')]")
    slurm = {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "SLURM_CPUS_PER_TASK": "8"}
    environment = os.environ | slurm | variables | {"PATH": f"{folder}:{os.environ['PATH']}"}
    return subprocess.run([CLUSTER / "slurm.sh", "mine", "my birds"], env=environment, capture_output=True, text=True)


def test_the_slurm_script_starts_each_node_once_waits_for_all_and_passes_on_the_status(tmp_path):
    done = run_slurm_script(tmp_path)
    assert done.returncode == 3
    assert "3><mine><my birds><--address=n1:20007>" in done.stdout
    assert done.stdout.count("srun 64 ") == 2
    assert "--head --port=20007 --include-dashboard=false" in done.stdout
    assert "--nodes=2 --ntasks=2 --exclude=n1 ray start --block --num-cpus=8 --address=n1:20007" in done.stdout


def test_the_slurm_script_gives_up_on_nodes_that_do_not_come(tmp_path):
    done = run_slurm_script(tmp_path, FIELDMARK_WAIT_SECONDS="0")
    assert (done.returncode, done.stderr) == (1, "Error: Ray's head did not start within 0 s.\n")
