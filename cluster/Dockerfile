# One image for the head, the workers and the submitter. From the repository's root:
#
#   docker build --file cluster/Dockerfile --tag REGISTRY/fieldmark:0.1.0 .
#
# PyTorch's wheels bring the CUDA libraries, so a node needs only NVIDIA's driver and container runtime.
FROM python:3.11-slim

# KubeRay's probes use wget, and the VM launcher uses rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/fieldmark
COPY pyproject.toml README.md ./
COPY mining mining
COPY ray_jobs ray_jobs
COPY cluster/jobs jobs
# The autoscaler needs boto3 to start machines on AWS.
RUN pip install --no-cache-dir . boto3

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
