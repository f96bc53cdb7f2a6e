{{/* Puts the feature gates that are on into a service's variables: root, env. */}}
{{- define "tenon.setGates" -}}
{{- $on := list }}
{{- range $name, $isOn := .root.Values.featureGates }}
{{- if $isOn }}{{ $on = append $on (printf "%s=true" $name) }}{{ end }}
{{- end }}
{{- if $on }}{{ $_ := set .env "FEATURE_GATES" (join "," $on) }}{{ end }}
{{- end }}

{{/*
What a service's env or extraArgs give a setting: root, section, and variable, whose flag is named alike.
It is "?" if the value comes from another object, and empty if there is none.
*/}}
{{- define "tenon.given" -}}
{{- $values := mergeOverwrite (deepCopy .root.Values.pods) (deepCopy (get .root.Values .section)) }}
{{- $flag := printf "--%s" (.variable | lower | replace "_" "-") }}
{{- $given := "" }}
{{- if hasKey $values.env .variable }}
{{- $value := get $values.env .variable }}
{{- $given = kindIs "map" $value | ternary "?" (toString $value) }}
{{- end }}
{{- $previous := "" }}
{{- range $values.extraArgs }}
{{- $arg := toString . }}
{{- if eq $previous $flag }}{{ $given = $arg }}{{ end }}
{{- if hasPrefix (printf "%s=" $flag) $arg }}{{ $given = trimPrefix (printf "%s=" $flag) $arg }}{{ end }}
{{- $previous = $arg }}
{{- end }}
{{- $given }}
{{- end }}

{{/* Not empty if a service takes variables from other objects, which the chart cannot see: root, section. */}}
{{- define "tenon.hasEnvFrom" -}}
{{- if or .root.Values.pods.envFrom (get .root.Values .section).envFrom }}true{{ end }}
{{- end }}

{{/* As JSON, the settings of cluster-state that bear on its rights, wherever they are made. An unknown one counts as on. */}}
{{- define "tenon.effective" -}}
{{- $given := dict }}
{{- range list "FEATURE_GATES" "STEERING" "SURGE" "PROVISIONING_REQUESTS" "SCHEDULER_CONFIG" "LEADER_ELECTION_NAME" "LEADER_ELECTION_NAMESPACE" }}
{{- $_ := set $given . (include "tenon.given" (dict "root" $ "section" "clusterState" "variable" .)) }}
{{- end }}
{{- if or (eq $given.LEADER_ELECTION_NAME "?") (eq $given.LEADER_ELECTION_NAMESPACE "?") }}
{{- fail "LEADER_ELECTION_NAME and LEADER_ELECTION_NAMESPACE cannot come from valueFrom, because the Lease's role names them: set lease.name and lease.namespace" }}
{{- end }}
{{- $all := dict "leaseName" (default .Values.lease.name $given.LEADER_ELECTION_NAME) }}
{{- $_ := set $all "leaseNamespace" (default .Values.lease.namespace $given.LEADER_ELECTION_NAMESPACE) }}
{{- $_ := set $all "steering" (ne (default (toString .Values.steering) $given.STEERING) "false") }}
{{- $_ := set $all "surge" (ne (default (toString .Values.surge) $given.SURGE) "false") }}
{{- $_ := set $all "provisioningRequests" (ne $given.PROVISIONING_REQUESTS "false") }}
{{- $_ := set $all "schedulerConfig" (or $given.SCHEDULER_CONFIG (include "tenon.hasEnvFrom" (dict "root" . "section" "clusterState")) | empty | not) }}
{{- $unknown := or (eq $given.FEATURE_GATES "?") (include "tenon.hasEnvFrom" (dict "root" . "section" "clusterState")) }}
{{- range list "CapacityBuffer" "NodeOverlay" }}
{{- $isGiven := regexMatch (printf `(^|,)\s*%s\s*=\s*[tT1]` .) $given.FEATURE_GATES }}
{{- $_ := set $all . (or (get $.Values.featureGates .) $isGiven $unknown | empty | not) }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* Fails unless a cloud provider will be told its cluster: root, section. */}}
{{- define "tenon.requireClusterName" -}}
{{- if not (or (include "tenon.given" (set . "variable" "CLUSTER_NAME")) (include "tenon.hasEnvFrom" .)) }}
{{- fail (printf "%s.env.CLUSTER_NAME is required: the provider finds and tags its machines by it" .section) }}
{{- end }}
{{- end }}
