{{- /* Its cloud is the Kubernetes API: machines are Nodes and ConfigMaps, and it plays their kubelets. */}}
{{- define "tenon.kwok.read" }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}

{{- define "tenon.kwok.write" }}
- {apiGroups: [""], resources: [nodes], verbs: [create, patch, delete]}
- {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [create]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [create]}
{{- end }}

{{- if has "kwok" .Values.providers }}
{{- $env := ternary (dict "EXTERNAL_KWOK" true) dict .Values.shadow }}
{{- include "tenon.provider" (dict "root" . "name" "kwok" "port" 7402 "group" "karpenter.kwok.sh" "resource" "kwoknodeclasses" "token" true "env" $env) }}
{{- range list
  (dict "name" "read" "rules" (include "tenon.kwok.read" .))
  (dict "name" "write" "writes" true "rules" (include "tenon.kwok.write" .))
  (dict "name" "records-read" "namespace" (include "tenon.namespace" $) "rules" `- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}`)
  (dict "name" "records-write" "namespace" (include "tenon.namespace" $) "writes" true "rules" `- {apiGroups: [""], resources: [configmaps], verbs: [create, update, patch, delete]}`)
  (dict "name" "heartbeats" "namespace" "kube-node-lease" "writes" true "rules" `- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}`)
}}
{{- include "tenon.rights" (dict "root" $ "name" (printf "provider-kwok-%s" .name) "service" "provider-kwok" "namespace" .namespace "writes" .writes "rules" .rules) }}
{{- end }}
{{- end }}
