{{- /* For the Prometheus Operator. Values from before this key existed lack it. */}}
{{- $monitoring := .Values.monitoring | default dict }}
{{- $labels := merge (include "fencegate.labels" . | fromYaml) ($monitoring.labels | default dict) }}
{{- range $component := list "controller" "gateway" }}
{{- if and $monitoring.podMonitor (or (eq $component "controller") $.Values.gateway.enabled) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fencegate-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{ include "fencegate.selector" $component }}
  podMetricsEndpoints:
    - port: metrics
      # `node` is the node in trouble, and not the one that the pod runs on.
      honorLabels: true
{{- end }}
{{- end }}
{{- if $monitoring.prometheusRule }}
{{- $groups := list }}
{{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- if or (ne .name "fencegate-gateway") $.Values.gateway.enabled $monitoring.externalGateway }}
{{- $groups = append $groups . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fencegate
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
