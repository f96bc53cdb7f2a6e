{{/* For "tenon.service", which describes the context. */}}
{{- define "tenon.deployment" -}}
{{- $all := .root.Values }}
{{- $tls := and .identity (ne $all.tls.mode "plaintext") }}
{{- $env := deepCopy (default dict .env) }}
{{- with $all.tracing.endpoint }}{{ $_ := set $env "OTEL_EXPORTER_OTLP_ENDPOINT" . }}{{ end }}
{{- range $name, $value := .values.env }}{{ $_ := set $env $name $value }}{{ end }}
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
        {{- include "tenon.selector" .name | nindent 8 }}
        {{- with .identity }}
        tenon.dev/identity: {{ . }}
        {{- end }}
        {{- with .values.labels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .values.annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: tenon-{{ .name }}
      automountServiceAccountToken: {{ not (empty .token) }}
      enableServiceLinks: true
      {{- pick .values "affinity" "dnsPolicy" "nodeSelector" "priorityClassName" "tolerations" | toYaml | nindent 6 }}
      {{- with $all.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tenon.selector" $.name | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .name }}
          image: {{ printf "%s/tenon-%s:%s" $all.image.registry .name (default .root.Chart.AppVersion $all.image.tag) | quote }}
          imagePullPolicy: {{ $all.image.pullPolicy }}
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
          resources:
            {{- toYaml .values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
