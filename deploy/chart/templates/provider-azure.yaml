{{- define "tenon.azure.read" }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [upcoming-maintenance-window], verbs: [get]}
{{- end }}

{{- if has "azure" .Values.providers }}
{{- include "tenon.requireClusterName" (dict "root" . "section" "azure") }}
{{- include "tenon.provider" (dict "root" . "name" "azure" "port" 7404 "group" "karpenter.azure.com" "resource" "aksnodeclasses" "token" true) }}
{{- include "tenon.rights" (dict "root" . "name" "provider-azure-read" "service" "provider-azure" "rules" (include "tenon.azure.read" .)) }}
{{- if .Values.azure.readBootstrapTokens }}
{{- include "tenon.rights" (dict "root" . "name" "provider-azure-tokens" "service" "provider-azure" "namespace" "kube-system" "rules" `- {apiGroups: [""], resources: [secrets], verbs: [list]}`) }}
{{- end }}
{{- end }}
