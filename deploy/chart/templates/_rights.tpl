{{/*
A role for one service, and its binding.
  name       of both
  service    whose ServiceAccount gets it
  namespace  absent for the whole cluster
  writes     it changes the cluster, so shadow mode leaves it out
  rules      as YAML
*/}}
{{- define "tenon.rights" -}}
{{- if not (and .writes .root.Values.shadow) }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "tenon.rightsMetadata" . }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "tenon.rightsMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: tenon-{{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tenon.account" (dict "root" .root "name" .service) | toYaml }}, namespace: {{ (include "tenon.namespace" .root) | quote }}}
{{- end }}
{{- end }}

{{- define "tenon.rightsMetadata" -}}
metadata:
  name: tenon-{{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "tenon.labels" (dict "root" .root "own" (ternary dict (dict "tenon.dev/writes" "true") (empty .writes))) | nindent 4 }}
{{- end }}

{{/* What cluster-state may do with one kind of node class: root, name, group, resource. */}}
{{- define "tenon.nodeClassRights" -}}
{{- $read := printf "- {apiGroups: [%q], resources: [%q], verbs: [get, list, watch]}" .group .resource }}
{{- $write := printf "- {apiGroups: [%q], resources: [%q, \"%s/status\"], verbs: [patch]}" .group .resource .resource }}
{{- $name := printf "cluster-state-%s" .name }}
{{- include "tenon.rights" (dict "root" .root "name" (printf "%s-read" $name) "service" "cluster-state" "rules" $read) }}
{{- include "tenon.rights" (dict "root" .root "name" (printf "%s-write" $name) "service" "cluster-state" "rules" $write "writes" true) }}
{{- end }}
