{{/*
No name depends on the release. Two controllers would act on the same NodeFences, so a
second release in one cluster must fail, and it does on the ClusterRole.
*/}}

{{- define "fencegate.labels" -}}
app.kubernetes.io/name: fencegate
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and a name. */}}
{{- define "fencegate.metadata" -}}
{{- $root := first . -}}
name: {{ last . }}
namespace: {{ quote $root.Release.Namespace }}
labels: {{- include "fencegate.labels" $root | nindent 2 }}
{{- end }}

{{/* Takes "controller", "gateway" or "ui". */}}
{{- define "fencegate.selector" -}}
{app.kubernetes.io/name: fencegate, app.kubernetes.io/component: {{ . -}} }
{{- end }}

{{/* The host names of the chart's gateways, separated by spaces. */}}
{{- define "fencegate.gatewayHosts" -}}
{{- range $index := until (include "fencegate.gatewayReplicas" . | int) }}
{{- if $index }} {{ end -}}
fencegate-gateway-{{ $index }}.fencegate-gateway.{{ $.Release.Namespace }}.svc
{{- end }}
{{- end }}

{{/* The controller's --gateway, or nothing. */}}
{{- define "fencegate.gateways" -}}
{{- $addresses := .Values.controller.gateways | default list }}
{{- if .Values.gateway.enabled }}
{{- if $addresses }}
{{- fail "controller.gateways and gateway.enabled are both set, but two gateways with a state each must not manage one machine; choose one" }}
{{- end }}
{{- range include "fencegate.gatewayHosts" . | splitList " " }}
{{- $addresses = append $addresses (printf "https://%s:7623" .) }}
{{- end }}
{{- end }}
{{- join "," $addresses }}
{{- end }}

{{/* Takes the root and a port. */}}
{{- define "fencegate.bind" -}}
{{- eq (first .).Values.bindAddress "::" | ternary "[::]" "0.0.0.0" }}:{{ last . }}
{{- end }}
