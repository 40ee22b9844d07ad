image:
  # Where you have pushed the image, without its tag. It must be set.
  repository: ""
  # By default the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The bucket, as in s3://BUCKET/PREFIX. Without one, profiles stay in each node's hostFolder.
upload: ""
# How much time one upload covers.
window: 5min
# A Secret whose keys become the daemon's environment, such as AWS_ACCESS_KEY_ID.
credentialsSecret: ""
# More of its environment, such as AWS_REGION, in the form of a container's `env`.
env: []

# The daemon never calls the Kubernetes API. Its account is only there for a cloud's workload identity.
serviceAccount:
  create: true
  # By default the release's name, or with `create: false` the namespace's default account.
  name: ""
  annotations: {}

# Lists of globs: namespaces, pods, containers, images, and the daemon's other filters. With none,
# every instrumented process of the node is followed, in a pod or not.
filter: {}
# Other keys of the daemon's configuration file.
config:
  size_limit: 2GiB

# The node's folder for profiles and for what is still to be uploaded. It outlasts the pod, so that
# the next one counts nothing twice.
hostFolder: /var/lib/profdrain

# The probes use this server too.
metrics:
  # Where pods have only IPv6, "[::]".
  address: 0.0.0.0
  port: 9464
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  # The daemon allows itself a quarter of this. It has no limit of CPU, because processes that
  # start or end would wait for as long as it is throttled.
  limits:
    memory: 1Gi

# For the last readings and the last upload.
terminationGracePeriodSeconds: 60

securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [BPF, PERFMON, SYS_PTRACE, DAC_OVERRIDE, CHECKPOINT_RESTORE, SETUID, SETGID, SYS_NICE]
  seccompProfile:
    type: RuntimeDefault
  # The runtimes' profiles forbid reading a process that has another profile, or none.
  appArmorProfile:
    type: Unconfined
  # Likewise, where a node has SELinux.
  seLinuxOptions:
    type: spc_t

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
# Every node, whatever its taints.
tolerations:
  - operator: Exists
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# For a file such as a private certificate authority's.
volumes: []
volumeMounts: []
