{{- define "tenon.clusterState.read" }}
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
  resourceNames: {{ list "karpenter-leader-election" .leaseName | uniq | toJson }}
  verbs: [list]
# What a new machine is told about the cluster.
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]}
- {apiGroups: [""], resources: [services], resourceNames: [kube-dns], verbs: [get]}
{{- if .NodeOverlay }}
- {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [get, list, watch]}
{{- end }}
{{- if .CapacityBuffer }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
{{- end }}
{{- if .provisioningRequests }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch]}
{{- end }}
{{- if or .CapacityBuffer .provisioningRequests }}
- {apiGroups: [""], resources: [podtemplates], verbs: [get]}
{{- end }}
{{- if .schedulerConfig }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
{{- end }}
{{- end }}

{{- define "tenon.clusterState.write" }}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create, patch, delete]}
- {apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools, nodepools/status], verbs: [patch]}
# Some clusters ask this of whoever sets an owner reference that blocks deletion.
- {apiGroups: [karpenter.sh], resources: [nodeclaims/finalizers, nodepools/finalizers], verbs: [update]}
- {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
- {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
# For the end of a node's terminationGracePeriod.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- if .NodeOverlay }}
- {apiGroups: [karpenter.sh], resources: [nodeoverlays/status], verbs: [patch]}
{{- end }}
{{- if .CapacityBuffer }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
{{- end }}
{{- if .provisioningRequests }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
{{- end }}
{{- if .steering }}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- if or .surge .steering }}
- {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- end }}
{{- end }}

{{- define "tenon.clusterState.lease" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .leaseName }}], verbs: [get, update]}
# What the `tenon` command reads, and what the next leader needs.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames:
    - tenon-memory
    - tenon-pod-reasons
    - tenon-node-reasons
    {{- range until 16 }}
    - tenon-history-{{ . }}
    - tenon-catalog-{{ . }}
    {{- end }}
  verbs: [get, create, patch]
{{- end }}

{{- $settings := include "tenon.effective" . | fromJson }}
{{- include "tenon.rights" (dict "root" . "name" "cluster-state-read" "service" "cluster-state" "rules" (include "tenon.clusterState.read" $settings)) }}
{{- include "tenon.rights" (dict "root" . "name" "cluster-state-write" "service" "cluster-state" "writes" true "rules" (include "tenon.clusterState.write" $settings)) }}
{{- include "tenon.rights" (dict "root" . "name" "cluster-state-lease" "service" "cluster-state" "writes" true "namespace" $settings.leaseNamespace "rules" (include "tenon.clusterState.lease" $settings)) }}
{{- range .Values.externalProviders }}
{{- include "tenon.nodeClassRights" (dict "root" $ "name" .service "group" .group "resource" .resource) }}
{{- end }}
