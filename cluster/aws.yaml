# Virtual machines with GPUs, for Ray's cluster launcher. Replace:
#
#   REGISTRY, BUCKET  The machines pull the image without logging in, unless you add `initialization_commands`.
#   AMI               Ubuntu with Docker, NVIDIA's driver and its container runtime.
#   HEAD_PROFILE      An instance profile with aws-head-policy.json. The launcher's own may not pass a role to workers.
#   WORKER_PROFILE    One with only that policy's last statement.
#
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml        # an SSH tunnel; leave it open
#   ray job submit --address http://127.0.0.1:8265 -- fieldmark mine s3://BUCKET/travel \
#       --out s3://BUCKET/catalogs/travel --device cuda --config /opt/fieldmark/jobs/travel.toml
#   ray down cluster/aws.yaml
cluster_name: fieldmark
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/fieldmark:0.1.0
  container_name: fieldmark
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=us-west-2
    - --env FIELDMARK_CACHE=s3://BUCKET/fieldmark-cache
    - --env FIELDMARK_CACHE_GB=250
    - --env FIELDMARK_WAIT_SECONDS=1200
  # The launcher picks NVIDIA's runtime, which gives a container no GPU without these.
  worker_run_options:
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --env NVIDIA_DRIVER_CAPABILITIES=compute,utility

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver and no work
    node_config:
      InstanceType: r6i.xlarge
      ImageId: AMI
      IamInstanceProfile: {Name: HEAD_PROFILE}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0 # `--device cuda` asks for the first
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: AMI
      IamInstanceProfile: {Name: WORKER_PROFILE}
      InstanceMarketOptions: {MarketType: spot} # a lost node costs only the work that it had in hand
      BlockDeviceMappings: *disk

# The image has everything.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
