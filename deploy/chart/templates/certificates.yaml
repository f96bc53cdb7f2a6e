{{- define "tenon.certificates.rights" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [tenon-authority, tenon-cluster-state-tls, tenon-scheduler-tls, tenon-provider-tls, tenon-reader-tls]
  verbs: [get, create, patch]
{{- end }}

{{- if eq .Values.tls.mode "selfIssued" }}
{{- include "tenon.service" (dict "root" . "name" "certificates" "values" .Values.certificates "port" 7410 "token" true) }}
{{- include "tenon.rights" (dict "root" . "name" "certificates" "service" "certificates" "namespace" (include "tenon.namespace" $) "rules" (include "tenon.certificates.rights" .)) }}
{{- end }}
