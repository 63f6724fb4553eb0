# Virtual machines with GPUs, for Ray's cluster launcher. Replace REGISTRY, BUCKET, AMI (an image with Docker and
# NVIDIA's container runtime) and PROFILE (an instance profile that may read and write the bucket; the launcher gives
# the head one of its own).
#
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml        # an SSH tunnel; leave it open
#   ray job submit --address http://127.0.0.1:8265 -- \
#       fieldmark mine s3://BUCKET/travel --out s3://BUCKET/catalogs/travel --config /opt/fieldmark/jobs/travel.toml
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
    - --env FIELDMARK_CACHE=s3://BUCKET/fieldmark-cache
    - --env FIELDMARK_CACHE_GB=200
    - --env FIELDMARK_WAIT_SECONDS=1200

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver and no work
    node_config:
      InstanceType: r6i.xlarge
      ImageId: AMI
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: AMI
      IamInstanceProfile: {Name: PROFILE}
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
