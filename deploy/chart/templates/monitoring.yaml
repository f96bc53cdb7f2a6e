{{- with (.Values.monitoring).serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "tenon.metadata" (dict "root" $ "name" "metrics" "labels" .labels) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tenon}
  endpoints:
    # Some metrics have the labels `namespace` and `pod`, which the target's must not replace.
    - {{ merge (dict "port" "metrics") .endpoint (dict "honorLabels" true) | toYaml | nindent 6 | trim }}
{{- end }}
{{- end }}

{{- with (.Values.monitoring).alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "tenon.metadata" (dict "root" $ "name" "alerts" "labels" .labels) }}
spec:
  {{- $.Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- with (.Values.monitoring).dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "tenon.metadata" (dict "root" $ "name" "dashboard" "labels" .labels) }}
data:
  tenon.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
