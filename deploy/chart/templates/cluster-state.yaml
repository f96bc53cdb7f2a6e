{{- $values := deepCopy .Values.clusterState }}
{{- $env := dict "PROVIDERS" (include "tenon.providers" .) "STEERING" .Values.steering "SURGE" .Values.surge }}
{{- $_ := set $env "LEADER_ELECTION_NAME" .Values.lease.name }}
{{- $_ := set $env "LEADER_ELECTION_NAMESPACE" .Values.lease.namespace }}
{{- include "tenon.setGates" (dict "root" . "env" $env) }}
{{- if .Values.takeOver }}
{{- $_ := set $env "TAKE_OVER" true }}
{{- end }}
{{- if .Values.shadow }}
{{- /* With no Lease, each replica would report on its own. */}}
{{- $_ := set $values "replicas" 1 }}
{{- $_ := set $env "SHADOW" true }}
{{- end }}
{{- include "tenon.service" (dict "root" . "name" "cluster-state" "values" $values "port" 7400 "identity" "cluster-state" "callers" (list "scheduler" "reader") "token" true "env" $env) }}

{{- if .Values.flowSchemas }}
{{- $account := include "tenon.account" (dict "root" . "name" "cluster-state") }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenon-lease
  labels:
    {{- include "tenon.labels" (dict "root" .) | nindent 4 }}
spec:
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: {{ toYaml $account }}, namespace: {{ quote (include "tenon.namespace" $) }}}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenon
  labels:
    {{- include "tenon.labels" (dict "root" .) | nindent 4 }}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: {{ toYaml $account }}, namespace: {{ quote (include "tenon.namespace" $) }}}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
