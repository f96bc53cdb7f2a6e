{{- if eq .Values.tls.mode "certManager" }}
{{- if not .Values.tls.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "tenon.metadata" (dict "root" . "name" "self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "tenon.metadata" (dict "root" . "name" "ca") }}
spec:
  isCA: true
  commonName: Tenon authority
  secretName: tenon-ca
  duration: 87600h
  # cert-manager publishes one authority at a time, so a renewal must keep the key.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: tenon-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "tenon.metadata" (dict "root" . "name" "ca") }}
spec:
  ca: {secretName: tenon-ca}
{{- end }}
{{- range list "cluster-state" "scheduler" "provider" "reader" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "tenon.metadata" (dict "root" $ "name" .) }}
spec:
  secretName: tenon-{{ . }}-tls
  commonName: tenon-{{ . }}
  dnsNames: [tenon-{{ . }}]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ $.Values.tls.issuerRef | default (dict "name" "tenon-ca") | toJson }}
{{- end }}
{{- end }}
