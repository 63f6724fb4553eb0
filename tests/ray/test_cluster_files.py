"""What an operator applies is well formed, keeps the token on, and publishes no dashboard."""

import json
import os
import shlex
import subprocess
import tomllib
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from mining.collection import SourceOptions
from mining.settings import Settings
from ray_jobs.cli import app

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
RAY_JOB = yaml.safe_load((CLUSTER / "kuberay.yaml").read_text())


def test_the_launcher_file_fits_rays_schema():
    launcher = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
    jsonschema.validate(launcher, json.loads(files("ray.autoscaler").joinpath("ray-schema.json").read_text()))
    assert launcher["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]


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


def test_the_slurm_script_starts_each_node_once_and_passes_on_the_status(tmp_path):
    stand_ins = {"srun": 'echo "srun ${#RAY_AUTH_TOKEN} $*"', "ray": "", "fieldmark": 'printf "<%s>" "$@"; exit 3'}
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "SLURM_CPUS_PER_TASK": "8"}
    environment = os.environ | slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run([CLUSTER / "slurm.sh", "mine", "my birds"], env=environment, capture_output=True, text=True)
    assert done.returncode == 3
    assert "<mine><my birds><--address=n1:20007>" in done.stdout
    assert done.stdout.count("srun 64 ") == 2
    assert "--head --port=20007 --include-dashboard=false" in done.stdout
    assert "--nodes=2 --ntasks=2 --exclude=n1 ray start --block --num-cpus=8 --address=n1:20007" in done.stdout
