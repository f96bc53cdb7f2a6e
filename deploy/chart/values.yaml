# Required, unless there is an external one: aws, azure, or kwok for simulated machines.
providers: []

# Providers that you deploy yourself, in this namespace. See docs/security.md for what each needs.
#   - {service: my-provider, group: example.com, resource: mynodeclasses}
externalProviders: []

# Each image is REGISTRY/tenon-SERVICE:TAG. A service's own section may have
#   image: {repository: …, tag: …, digest: sha256:…}
image:
  registry: localhost
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# For every object and pod.
commonLabels: {}
# Defaults to the release's namespace. A parent chart can give Tenon one of its own.
namespaceOverride: ""

# Elects the leader. It is Karpenter's own, so in Karpenter's namespace a takeover follows within a second.
lease:
  name: karpenter-leader-election
  namespace: kube-system

# Report what Tenon would do, with no right to do it.
shadow: false
# Take over from Karpenter once it has stopped. Without this, Tenon only reports where it finds Karpenter.
takeOver: false
# Guide kube-scheduler to the planned nodes, and ReplicaSets to those that should go. This takes the right to patch pods.
steering: true
# Start a pod's successor before evicting it. This takes the right to patch pods.
surge: true

# After an uninstall, a Job lifts whatever taint, cordon or mark Tenon has left.
cleanUp: true

# Karpenter's. CapacityBuffer and NodeOverlay each need their CRD, and add the rights to it.
featureGates:
  CapacityBuffer: false
  NodeOverlay: false
  NodeRepair: false
  SpotToSpotConsolidation: false
  StaticCapacity: false

tls:
  # selfIssued: tenon-certificates issues and renews the certificates.
  # certManager: cert-manager does, from an authority of Tenon's own or from issuerRef.
  # provided: you keep the Secrets.
  # plaintext: no TLS and no identities.
  mode: selfIssued
  issuerRef: {}

networkPolicy:
  enabled: true
  # Who may scrape metrics, as NetworkPolicy peers. Empty means anyone.
  metricsFrom: []

# Keeps Tenon's requests, and above all its Lease, out of the API server's queue for ordinary workloads.
flowSchemas: true

monitoring:
  # These two need the Prometheus Operator's CRDs. `endpoint` takes interval, relabelings and the like.
  serviceMonitor: {enabled: false, labels: {}, endpoint: {}}
  alerts: {enabled: false, labels: {}}
  # A ConfigMap for Grafana's sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}

tracing:
  # An OTLP collector's HTTP port, such as http://10.96.0.9:4318. With dnsPolicy Default, names of cluster Services do not resolve.
  endpoint: ""

# For every pod. A service's own section may override any of these.
pods:
  # Cluster DNS may be among the pods that wait for a node.
  dnsPolicy: Default
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  # Off the nodes that Tenon manages: it could not replace the one that it died with.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: karpenter.sh/nodepool, operator: DoesNotExist}
  # One without a labelSelector gets that of its service.
  topologySpreadConstraints:
    - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
    - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  labels: {}
  annotations: {}
  serviceAccountAnnotations: {}
  extraArgs: []
  # By name. A value is a scalar, or a map that becomes valueFrom.
  env: {}
  envFrom: []
  volumes: []
  volumeMounts: []

# Each service's section also takes
#   serviceAccount: {name: tenon-SERVICE, create: true}
clusterState:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

scheduler:
  # The fewest, if it autoscales.
  replicas: 2
  autoscaling: {enabled: true, maxReplicas: 4, cpuPercent: 80}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}

certificates:
  replicas: 1
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 128Mi}

kwok:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

# Each cloud needs env.CLUSTER_NAME.
aws:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

azure:
  replicas: 2
  labels:
    azure.workload.identity/use: "true"
  # Find a live bootstrap token. This takes the right to list every Secret in kube-system.
  readBootstrapTokens: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
