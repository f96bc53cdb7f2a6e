{{- $env := dict "CLUSTER_STATE" (include "tenon.address" "tenon-cluster-state") "PROVIDERS" (include "tenon.providers" .) }}
{{- include "tenon.setGates" (dict "root" . "env" $env) }}
{{- $service := dict "root" . "name" "scheduler" "values" .Values.scheduler "port" 7401 "identity" "scheduler" "callers" (list "reader") "isolated" true "env" $env }}
{{- include "tenon.service" $service }}

{{- with .Values.scheduler }}
{{- if .autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "tenon.metadata" $service }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tenon-scheduler}
  minReplicas: {{ .replicas }}
  maxReplicas: {{ max .replicas .autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .autoscaling.cpuPercent }}}
{{- end }}
{{- end }}
