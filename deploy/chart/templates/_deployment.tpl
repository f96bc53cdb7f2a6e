{{/* For "tenon.service", which describes the context. */}}
{{- define "tenon.deployment" -}}
{{- $all := .root.Values }}
{{- $tls := and .identity (ne $all.tls.mode "plaintext") }}
{{- $env := deepCopy (default dict .env) }}
{{- with $all.tracing.endpoint }}{{ $_ := set $env "OTEL_EXPORTER_OTLP_ENDPOINT" . }}{{ end }}
{{- range $name, $value := .values.env }}
{{- $adds := and (eq $name "FEATURE_GATES") (hasKey $env $name) (kindIs "string" $value) }}
{{- $_ := set $env $name (ternary (printf "%s,%s" (get $env $name) $value) $value $adds) }}
{{- end }}
{{- $labels := include "tenon.selector" .name | fromYaml }}
{{- with .identity }}{{ $_ := set $labels "tenon.dev/identity" . }}{{ end }}
{{- $mounts := .values.volumeMounts }}
{{- $volumes := .values.volumes }}
{{- if $tls }}
{{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/tenon/tls" "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" (printf "tenon-%s-tls" .identity))) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "tenon.metadata" . }}
spec:
  {{- if not (dig "autoscaling" "enabled" false .values) }}
  replicas: {{ .values.replicas }}
  {{- end }}
  strategy:
    {{- if .identity }}
    # The few nodes that Tenon may run on need not have room for one pod more.
    rollingUpdate: {maxUnavailable: 1}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "tenon.selector" .name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tenon.labels" (dict "root" .root "own" $labels "more" .values.labels) | nindent 8 }}
      {{- with .values.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tenon.account" . | toYaml }}
      automountServiceAccountToken: {{ not (empty .token) }}
      enableServiceLinks: true
      {{- include "tenon.podSettings" . | nindent 6 }}
      {{- with .values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ merge (deepCopy .) (ternary dict (dict "labelSelector" (dict "matchLabels" (include "tenon.selector" $.name | fromYaml))) (hasKey . "labelSelector")) | toYaml | nindent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ .name }}
          {{- include "tenon.containerSettings" . | nindent 10 }}
          args:
            - "--metrics-listen=[::]:{{ .metrics }}"
            {{- if .identity }}
            - "--listen=[::]:{{ .port }}"
            - {{ if $tls }}--tls-dir=/etc/tenon/tls{{ else }}--allow-plaintext{{ end }}
            {{- end }}
            {{- range .values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $env }}
          env:
            {{- range $name, $value := . }}
            - name: {{ quote $name }}
              {{- if kindIs "map" $value }}
              valueFrom: {{ toJson $value }}
              {{- else }}
              value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
              {{- end }}
            {{- end }}
          {{- end }}
          {{- with .values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- if .identity }}
            - {name: grpc, containerPort: {{ .port }}}
            {{- end }}
            - {name: metrics, containerPort: {{ .metrics }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}

{{/* What every pod has, and its container: root, name, values. */}}
{{- define "tenon.podSettings" -}}
{{ pick .values "affinity" "dnsPolicy" "nodeSelector" "priorityClassName" "tolerations" | toYaml }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "tenon.containerSettings" -}}
image: {{ include "tenon.image" . | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
resources:
  {{- toYaml .values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
