{{- range $component := list "controller" "gateway" }}
{{- $own := get $.Values $component }}
{{- $replicas := eq $component "gateway" | ternary (include "fencegate.gatewayReplicas" $) $own.replicas }}
{{- if and (gt (int $replicas) 1) (or (eq $component "controller") $own.enabled) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fencegate.metadata" (list $ (print "fencegate-" $component)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "fencegate.selector" $component }}
{{- end }}
{{- end }}
