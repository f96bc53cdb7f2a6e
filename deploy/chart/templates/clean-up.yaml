{{- /*
A leader lifts its marks as it stops, but not if it has crashed or its rights have gone first. So this Job follows an
uninstall, and an upgrade that turns a release that could write into a shadow. It brings its own rights, for that long.
*/}}
{{- $events := "post-delete" }}
{{- if .Values.shadow }}
{{- $couldWrite := and .Release.IsUpgrade (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "tenon-cluster-state-write") }}
{{- $events = ternary "" "post-upgrade,post-delete" (empty $couldWrite) }}
{{- end }}

{{- define "tenon.cleanUp.metadata" -}}
metadata:
  name: tenon-clean-up
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "tenon.labels" (dict "root" .root) | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .events }}
    helm.sh/hook-weight: {{ ternary "1" "0" (hasKey . "isJob") | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded{{ if not .isJob }},hook-failed{{ end }}
{{- end }}

{{- if and .Values.cleanUp $events }}
{{- $namespace := include "tenon.namespace" . }}
{{- $hook := dict "root" . "events" $events }}
{{- $lease := (include "tenon.effective" . | fromJson).leaseName }}
{{- $pod := dict "root" . "name" "cluster-state" "values" (mergeOverwrite (deepCopy .Values.pods) (deepCopy .Values.clusterState)) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "tenon.cleanUp.metadata" (merge (dict "namespace" $namespace) $hook) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "tenon.cleanUp.metadata" $hook }}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch, delete]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [list]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: {{ list "karpenter-leader-election" $lease | uniq | toJson }}
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "tenon.cleanUp.metadata" $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenon-clean-up}
subjects:
  - {kind: ServiceAccount, name: tenon-clean-up, namespace: {{ quote $namespace }}}
---
apiVersion: batch/v1
kind: Job
{{ include "tenon.cleanUp.metadata" (merge (dict "namespace" $namespace "isJob" true) $hook) }}
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      # A service mesh's sidecar would keep the Job from ending.
      labels:
        {{- $own := set (include "tenon.selector" "clean-up" | fromYaml) "sidecar.istio.io/inject" "false" }}
        {{- include "tenon.labels" (dict "root" . "own" $own "more" $pod.values.labels) | nindent 8 }}
      annotations:
        {{- merge (dict "linkerd.io/inject" "disabled") $pod.values.annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: tenon-clean-up
      restartPolicy: Never
      {{- include "tenon.podSettings" $pod | nindent 6 }}
      containers:
        - name: clean-up
          {{- include "tenon.containerSettings" $pod | nindent 10 }}
          args: [clean-up, {{ printf "--leader-election-name=%s" $lease | quote }}]
{{- end }}
