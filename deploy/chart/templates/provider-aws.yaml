{{- if has "aws" .Values.providers }}
{{- include "tenon.requireClusterName" (dict "root" . "section" "aws") }}
{{- include "tenon.provider" (dict "root" . "name" "aws" "port" 7403 "group" "karpenter.k8s.aws" "resource" "ec2nodeclasses") }}
{{- end }}
