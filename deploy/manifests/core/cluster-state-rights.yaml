# Generated from deploy/chart/templates/cluster-state-rights.yaml. Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-read
  labels:
    app.kubernetes.io/name: tenon
rules:
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [get, list, watch]}
  - {apiGroups: [tenon.dev], resources: [commitments], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
  # To find Karpenter, in whichever namespace it runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["karpenter-leader-election"]
    verbs: [list]
  # What a new machine is told about the cluster.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]}
  - {apiGroups: [""], resources: [services], resourceNames: [kube-dns], verbs: [get]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-cluster-state-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools, nodepools/status], verbs: [patch]}
  # Some clusters ask this of whoever sets an owner reference that blocks deletion.
  - {apiGroups: [karpenter.sh], resources: [nodeclaims/finalizers, nodepools/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # For the end of a node's terminationGracePeriod.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-read
  labels:
    app.kubernetes.io/name: tenon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-read}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-cluster-state-write
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-cluster-state-write}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenon-cluster-state-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["karpenter-leader-election"], verbs: [get, update]}
  # What the `tenon` command reads, and what the next leader needs.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - tenon-memory
      - tenon-pod-reasons
      - tenon-node-reasons
      - tenon-history-0
      - tenon-catalog-0
      - tenon-history-1
      - tenon-catalog-1
      - tenon-history-2
      - tenon-catalog-2
      - tenon-history-3
      - tenon-catalog-3
      - tenon-history-4
      - tenon-catalog-4
      - tenon-history-5
      - tenon-catalog-5
      - tenon-history-6
      - tenon-catalog-6
      - tenon-history-7
      - tenon-catalog-7
      - tenon-history-8
      - tenon-catalog-8
      - tenon-history-9
      - tenon-catalog-9
      - tenon-history-10
      - tenon-catalog-10
      - tenon-history-11
      - tenon-catalog-11
      - tenon-history-12
      - tenon-catalog-12
      - tenon-history-13
      - tenon-catalog-13
      - tenon-history-14
      - tenon-catalog-14
      - tenon-history-15
      - tenon-catalog-15
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenon-cluster-state-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tenon
    tenon.dev/writes: "true"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenon-cluster-state-lease}
subjects:
  - {kind: ServiceAccount, name: tenon-cluster-state, namespace: "tenon"}
