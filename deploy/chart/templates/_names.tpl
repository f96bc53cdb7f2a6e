{{- define "tenon.namespace" -}}
{{ default .Release.Namespace .Values.namespaceOverride }}
{{- end }}

{{/* For an object of one service: root, name, and optionally labels, and fullName if that is not tenon-NAME. */}}
{{- define "tenon.metadata" -}}
metadata:
  name: {{ default (printf "tenon-%s" .name) .fullName | toYaml }}
  namespace: {{ include "tenon.namespace" .root | quote }}
  labels:
    {{- include "tenon.labels" (dict "root" .root "own" (include "tenon.selector" .name | fromYaml) "more" .labels) | nindent 4 }}
{{- end }}

{{/* Each label once: `own` wins over `more`, and that over commonLabels. */}}
{{- define "tenon.labels" -}}
{{ merge dict (default dict .own) (default dict .more) (default dict .root.Values.commonLabels) (dict "app.kubernetes.io/name" "tenon") | toYaml }}
{{- end }}

{{- define "tenon.selector" -}}
app.kubernetes.io/name: tenon
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The name of a service's ServiceAccount: root, name. */}}
{{- define "tenon.account" -}}
{{- $section := get .root.Values (.name | trimPrefix "provider-" | replace "cluster-state" "clusterState") }}
{{- dig "serviceAccount" "name" "" $section | default (printf "tenon-%s" .name) }}
{{- end }}

{{/* A service's image: root, name, values. */}}
{{- define "tenon.image" -}}
{{- $own := default dict .values.image }}
{{- $repository := default (printf "%s/tenon-%s" .root.Values.image.registry .name) $own.repository }}
{{- $tag := coalesce $own.tag .root.Values.image.tag .root.Chart.AppVersion }}
{{- printf "%s:%s%s" $repository $tag (ternary "" (printf "@%s" $own.digest) (empty $own.digest)) }}
{{- end }}
