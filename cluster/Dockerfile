# One image for the head, the workers and the submitter. From the repository's root:
#
#   docker build --file cluster/Dockerfile --tag REGISTRY/fieldmark:0.1.0 .
#
# PyTorch's wheels bring the CUDA libraries, so a node needs only NVIDIA's container runtime, and a driver that is new
# enough for them: `torch.version.cuda` must not be above the CUDA version that `nvidia-smi` prints.
FROM python:3.11-slim

# KubeRay's probes use wget. The VM launcher's head sets up its workers with ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/fieldmark
COPY pyproject.toml README.md ./
COPY mining mining
COPY ray_jobs ray_jobs
COPY cluster/jobs jobs
# The autoscaler needs boto3 to start machines on AWS.
RUN pip install --no-cache-dir . boto3

# The VM launcher mounts Ray's token, which only its SSH user may read, under the HOME that is stated here. On Ubuntu
# that user has the id 1000 too.
RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
RUN mkdir .ray
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
