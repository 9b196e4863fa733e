{{/* Where the chart's gateways keep their state. Each takes the root. */}}

{{/* The namespace in the configuration's `state.kubernetes`, or nothing. */}}
{{- define "fencegate.stateNamespace" -}}
{{- $state := get (fromYaml .Values.gateway.config) "state" }}
{{- if and .Values.gateway.enabled (kindIs "map" $state) }}
{{- if hasKey $state "kubernetes" }}
{{- $namespace := "" }}
{{- if kindIs "map" $state.kubernetes }}{{ $namespace = $state.kubernetes.namespace }}{{ end }}
{{- if not (and $namespace (kindIs "string" $namespace)) }}
{{- fail (printf "state.kubernetes in gateway.config names no namespace; write `state: {kubernetes: {namespace: '%s'}}`" .Release.Namespace) }}
{{- end }}
{{- if .Values.gateway.etcd }}
{{- fail "gateway.etcd is set, and gateway.config has state.kubernetes; choose one" }}
{{- end }}
{{- $namespace }}
{{- end }}
{{- end }}
{{- end }}

{{/* Not empty if they share one state, and so need no volume. */}}
{{- define "fencegate.sharesState" -}}
{{- if or (include "fencegate.stateNamespace" .) .Values.gateway.etcd }}true{{ end }}
{{- end }}

{{/* Two outlast the loss of a node, since the gateways need no majority of their own. */}}
{{- define "fencegate.gatewayReplicas" -}}
{{- .Values.gateway.replicas | default (empty (include "fencegate.stateNamespace" .) | ternary 1 2) | int }}
{{- end }}
