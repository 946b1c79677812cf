# One training run on KubeRay 1.6 or newer: a CPU head, and spot GPU workers. See docs/deployment.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: oxherd-train
spec:
  # EDIT: the run. A retry gets a new cluster, and continues from the last checkpoint because --name is the same.
  entrypoint: >-
    python pipelines/train.py --data s3://YOUR-BUCKET/datasets/pets --name pets --workers 1:4 --batch-size 48
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: { mode: token } # KubeRay makes the token, and keeps it in a Secret
    enableInTreeAutoscaling: true
    autoscalerOptions: { version: v2, idleTimeoutSeconds: 300 }

    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # keeps training workers off it
        disable-usage-stats: "true"
      template:
        spec:
          nodeSelector: { eks.amazonaws.com/capacityType: ON_DEMAND } # EDIT: outside EKS's managed node groups
          restartPolicy: Never # the autoscaler expects a pod to be one Ray node for life
          securityContext: &pod-security
            runAsNonRoot: true
            fsGroup: 1000 # lets the image's user write to the cache's disk
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: ray
              image: &image registry.example.com/oxherd:YOUR-TAG # EDIT: built from infra/Dockerfile
              envFrom: &environment
                - secretRef: { name: oxherd } # OXHERD_STORAGE, MLFLOW_TRACKING_URI and the AWS keys
              env: &variables
                - { name: OXHERD_DEVICE, value: cuda } # the default of --device, so that a run waits for a GPU node
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              resources:
                requests: { cpu: "2", memory: 12Gi }
                limits: { cpu: "2", memory: 12Gi }
              volumeMounts: &mounts
                - { name: shared-memory, mountPath: /dev/shm }
                - { name: cache, mountPath: /home/oxherd/.cache }
          volumes:
            - name: shared-memory
              emptyDir: { medium: Memory, sizeLimit: 4Gi }
            # Cached shards take up to 50 GB (--dataset.cache-gb), more than a node's own disk. It goes with the pod.
            - &cache
              name: cache
              ephemeral:
                volumeClaimTemplate:
                  spec:
                    storageClassName: gp2 # EDIT: outside EKS
                    accessModes: [ReadWriteOnce]
                    resources: { requests: { storage: 64Gi } }

    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            nodeSelector: { eks.amazonaws.com/capacityType: SPOT } # EDIT: outside EKS's managed node groups
            tolerations:
              - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
            restartPolicy: Never
            securityContext: *pod-security
            containers:
              - name: ray
                image: *image
                envFrom: *environment
                env: *variables
                securityContext: *container-security
                resources:
                  requests: { cpu: "7", memory: 26Gi, nvidia.com/gpu: "1" }
                  limits: { cpu: "7", memory: 26Gi, nvidia.com/gpu: "1" }
                volumeMounts: *mounts
            volumes:
              # Ray's object store takes 30% of the memory here. The loaders' batches and NCCL need room beside it.
              - name: shared-memory
                emptyDir: { medium: Memory, sizeLimit: 12Gi }
              - *cache
