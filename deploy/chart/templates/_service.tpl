{{/* Kubernetes gives each pod the addresses of its namespace's Services, so none of them needs DNS. */}}
{{- define "tenon.address" -}}
$({{ . | upper | replace "-" "_" }}_PORT)
{{- end }}

{{- define "tenon.providers" -}}
{{- $all := list }}
{{- range .Values.providers }}{{ $all = append $all (include "tenon.address" (printf "tenon-provider-%s" .)) }}{{ end }}
{{- range .Values.externalProviders }}{{ $all = append $all (include "tenon.address" .service) }}{{ end }}
{{- required "name a provider: set providers to [aws] or [azure], to [kwok] for simulated machines, or set externalProviders" (join " " $all) }}
{{- end }}

{{/*
Every object of one service but its rights.
  name      without "tenon-"
  values    its section of the values
  port      of gRPC; metrics are 1000 above it
  identity  of its certificate; absent if it takes no calls
  callers   the identities that call it
  token     it speaks to Kubernetes
  isolated  it speaks to Tenon's services alone
  env       its own settings
*/}}
{{- define "tenon.service" -}}
{{- $all := .root.Values }}
{{- $values := mergeOverwrite (deepCopy $all.pods) (deepCopy .values) }}
{{- $_ := set . "values" $values }}
{{- $_ := set . "metrics" (add .port 1000) }}
{{- if dig "serviceAccount" "create" true $values }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "tenon.metadata" (dict "root" .root "name" .name "fullName" (include "tenon.account" .)) }}
  {{- with $values.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
{{- if .identity }}
---
apiVersion: v1
kind: Service
{{ include "tenon.metadata" . }}
spec:
  selector:
    {{- include "tenon.selector" .name | nindent 4 }}
  ports:
    # The first port is the one that other pods find in their environment.
    - {name: grpc, port: {{ .port }}}
    - {name: metrics, port: {{ .metrics }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "tenon.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tenon.selector" .name | nindent 6 }}
{{- end }}
---
{{ include "tenon.deployment" . }}
{{- if $all.networkPolicy.enabled }}
---
{{ include "tenon.networkPolicy" . }}
{{- end }}
{{- end }}

{{- define "tenon.networkPolicy" -}}
{{- /* A collector may be anywhere. */}}
{{- $isolated := and .isolated (not .root.Values.tracing.endpoint) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "tenon.metadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenon.selector" .name | nindent 6 }}
  policyTypes: [Ingress{{ if $isolated }}, Egress{{ end }}]
  ingress:
    - ports: [{port: {{ .metrics }}}]
      {{- with .root.Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with .callers }}
    - ports: [{port: {{ $.port }}}]
      from:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [{{ join ", " . }}]}
    {{- end }}
  {{- if $isolated }}
  egress:
    - to:
        - podSelector:
            matchExpressions:
              - {key: tenon.dev/identity, operator: In, values: [cluster-state, provider]}
  {{- end }}
{{- end }}

{{/* One of Tenon's own providers: root, name, port, group, resource, and optionally token and env. */}}
{{- define "tenon.provider" -}}
{{- $service := dict "root" .root "name" (printf "provider-%s" .name) "values" (get .root.Values .name) "port" .port }}
{{- $_ := set $service "identity" "provider" }}
{{- $_ := set $service "callers" (list "cluster-state" "scheduler" "reader") }}
{{- $_ := set $service "token" .token }}
{{- $_ := set $service "env" .env }}
{{- include "tenon.service" $service }}
{{- include "tenon.nodeClassRights" . }}
{{- end }}
