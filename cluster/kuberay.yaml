# A RayJob that starts a cluster with GPU workers, mines COCO, and deletes the cluster. Needs KubeRay 1.6 or later.
# Replace REGISTRY and BUCKET, and create the secret:
#
#   kubectl create secret generic fieldmark-storage --from-env-file=aws.env
#   kubectl apply --filename cluster/kuberay.yaml
#   kubectl logs --follow job/fieldmark
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fieldmark
spec:
  entrypoint: >-
    fieldmark mine s3://BUCKET/coco --out s3://BUCKET/catalogs/coco --method all --device cuda
    --config /opt/fieldmark/jobs/coco.toml
  runtimeEnvYAML: |
    env_vars:
      FIELDMARK_CACHE: s3://BUCKET/fieldmark-cache
      FIELDMARK_CACHE_GB: "40"
      FIELDMARK_WAIT_SECONDS: "1200"
  backoffLimit: 2 # a new attempt resumes the last one
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP # reach the dashboard with `kubectl port-forward`
      enableIngress: false
      rayStartParams:
        num-cpus: "0" # the head runs the driver and no work
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/fieldmark:0.1.0
              envFrom: &storage
                - secretRef:
                    name: fieldmark-storage
              resources:
                requests: {cpu: "2", memory: 12Gi}
                limits: {cpu: "4", memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 0 # `--device cuda` asks for a GPU when there is none
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *storage
                resources:
                  requests: {cpu: "7", memory: 26Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 26Gi, nvidia.com/gpu: "1"}
