# The fields of each kind that bear on a plan. A plan reads no others and a snapshot saves no others, so a field that
# may hold a secret must never be listed, nor lie under one that is kept whole.
#
# A field is kept whole (`all`), kept as a boolean (`flag`), kept with only the keys of `annotations` in fields.rs,
# or narrowed to the fields listed under it. What is said of a list holds for each item.

Namespace:
  metadata: &metadata
    name: all
    generateName: all
    namespace: all
    uid: all
    generation: all
    creationTimestamp: all
    deletionTimestamp: all
    finalizers: all
    labels: all
    annotations: annotations
    ownerReferences: all

Pod:
  metadata: *metadata
  spec: &pod
    affinity: all
    containers: &container
      name: all
      ports: {containerPort: all, hostPort: all, hostIP: all, protocol: all}
      resources: all
      restartPolicy: all
    initContainers: *container
    hostNetwork: flag
    nodeName: all
    nodeSelector: all
    overhead: all
    priority: all
    priorityClassName: all
    resourceClaims: all
    resources: all
    restartPolicy: all
    runtimeClassName: all
    schedulingGates: all
    terminationGracePeriodSeconds: all
    tolerations: all
    topologySpreadConstraints: all
    volumes:
      name: all
      persistentVolumeClaim: {claimName: all}
      ephemeral:
        volumeClaimTemplate:
          metadata: *metadata
          spec: &claim {accessModes: all, storageClassName: all, volumeName: all}
  status:
    phase: all
    startTime: all
    nominatedNodeName: all
    conditions: &conditions {type: all, status: all, reason: all}
    containerStatuses: &resized {name: all, resources: all, allocatedResources: all}
    initContainerStatuses: *resized
    resourceClaimStatuses: all
    extendedResourceClaimStatus: all

DaemonSet:
  metadata: *metadata
  spec:
    template: &template {metadata: *metadata, spec: *pod}
PodTemplate: {metadata: *metadata, template: *template}
Deployment:
  metadata: *metadata
  spec: {replicas: all, strategy: all, template: *template}
Rollout:
  metadata: *metadata
  spec: {replicas: all, template: *template, workloadRef: all}
HorizontalPodAutoscaler:
  metadata: *metadata
  spec: {scaleTargetRef: all, minReplicas: all, maxReplicas: all}
ReplicaSet: &replicated
  metadata: *metadata
  spec: {replicas: all, template: *template}
ReplicationController: *replicated
StatefulSet:
  metadata: *metadata
  spec:
    replicas: all
    ordinals: all
    podManagementPolicy: all
    template: *template
    volumeClaimTemplates: {metadata: *metadata, spec: *claim}
Job:
  metadata: *metadata
  spec: {parallelism: all, completions: all, suspend: flag, template: *template}
  status: {succeeded: all, conditions: *conditions}

Node:
  metadata: *metadata
  spec: {providerID: all, taints: all, unschedulable: flag}
  status: {capacity: all, allocatable: all, conditions: {type: all, status: all, reason: all, lastTransitionTime: all}}
NodePool:
  metadata: *metadata
  spec:
    template: {metadata: *metadata, spec: all}
    disruption: all
    limits: all
    replicas: all
    weight: all
NodeClaim:
  metadata: *metadata
  spec: all
  status:
    nodeName: all
    providerID: all
    imageID: all
    capacity: all
    allocatable: all
    lastPodEventTime: all
    conditions: {type: all, status: all, reason: all, lastTransitionTime: all, observedGeneration: all}
NodeOverlay: {metadata: *metadata, spec: all}
Commitment: {metadata: *metadata, spec: all}
# Of a node class, what its catalogue depends on: no user data and no tags.
KWOKNodeClass: {metadata: *metadata}
EC2NodeClass:
  metadata: *metadata
  spec:
    amiFamily: all
    amiSelectorTerms: all
    blockDeviceMappings: {deviceName: all, rootVolume: flag, ebs: {volumeSize: all}}
    capacityReservationSelectorTerms: all
    instanceProfile: all
    instanceStorePolicy: all
    kubelet: all
    role: all
    securityGroupSelectorTerms: all
    subnetSelectorTerms: all
  status: {subnets: {zone: all, zoneID: all}}
AKSNodeClass:
  metadata: *metadata
  spec: {imageFamily: all, kubelet: all, maxPods: all, osDiskSizeGB: all, security: all}
CapacityBuffer: {metadata: *metadata, spec: all}
ProvisioningRequest:
  metadata: *metadata
  spec:
    podSets: all
    provisioningClassName: all
    parameters: {noRetry: all, ValidUntilSeconds: all, processorInstance: all}
  status: {conditions: {type: all, status: all, reason: all, message: all, lastTransitionTime: all}}
Service: {metadata: *metadata, spec: {selector: all}}

# A driver's own configuration is left out.
DeviceClass: {metadata: *metadata, spec: {selectors: all, extendedResourceName: all}}
ResourceSlice: {metadata: *metadata, spec: all}
ResourceClaim:
  metadata: *metadata
  spec: &devices {devices: {requests: all, constraints: all}}
  status:
    allocation: {devices: {results: all}, nodeSelector: all}
    reservedFor: all
ResourceClaimTemplate: {metadata: *metadata, spec: {spec: *devices}}

PersistentVolumeClaim:
  metadata: *metadata
  spec: *claim
  status: {phase: all}
PersistentVolume:
  metadata: *metadata
  spec:
    nodeAffinity: all
    csi: {driver: all}
    # Of the in-tree plugins, only which one it is matters.
    awsElasticBlockStore: {}
    azureDisk: {}
    azureFile: {}
    cinder: {}
    gcePersistentDisk: {}
    portworxVolume: {}
    vsphereVolume: {}
StorageClass: {metadata: *metadata, provisioner: all, volumeBindingMode: all, allowedTopologies: all}
CSINode:
  metadata: *metadata
  spec: {drivers: {name: all, allocatable: all}}

PodDisruptionBudget:
  metadata: *metadata
  spec: all
  status: {disruptionsAllowed: all, currentHealthy: all, desiredHealthy: all, observedGeneration: all}
LimitRange: {metadata: *metadata, spec: all}
PriorityClass: {metadata: *metadata, value: all, globalDefault: flag}
RuntimeClass: {metadata: *metadata, overhead: all, scheduling: all}
