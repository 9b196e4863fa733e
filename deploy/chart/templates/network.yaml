{{- $policy := .Values.networkPolicy }}
{{- range $component := list "controller" "gateway" }}
{{- if and $policy.enabled (or (eq $component "controller") $.Values.gateway.enabled) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fencegate.metadata" (list $ (print "fencegate-" $component)) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "fencegate.selector" $component }}
  policyTypes: [Ingress, Egress]
  {{- $egress := get $policy (print $component "Egress") | default list }}
  {{- if and (eq $component "gateway") (include "fencegate.stateNamespace" $) }}
  {{- $egress = concat $egress ($policy.stateEgress | default list) }}
  {{- end }}
  {{- if eq $component "controller" }}
  {{- $egress = concat $egress ($policy.kubeletEgress | default list) | default list }}
  {{- end }}
  egress: {{ toJson $egress }}
  ingress:
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with $policy.metricsFrom }}
    - ports: [{port: 9623, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if eq $component "gateway" }}
    - ports: [{port: 7623, protocol: TCP}]
      from:
        - podSelector:
            matchLabels: {{ include "fencegate.selector" "controller" }}
        {{- if ($.Values.ui).enabled }}
        - podSelector:
            matchLabels: {{ include "fencegate.selector" "ui" }}
        {{- end }}
        {{- with $policy.clientsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- end }}
{{- end }}
{{- end }}
