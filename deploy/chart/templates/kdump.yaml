{{- $address := get (fromYaml .Values.gateway.config) "kdump" }}
{{- if and .Values.gateway.enabled $address }}
{{- $port := $address | toString | splitList ":" | last | int }}
# A crash kernel has no pod network, so it sends to the nodes that the gateways run on.
apiVersion: v1
kind: Service
metadata: {{- include "fencegate.metadata" (list . "fencegate-kdump") | nindent 2 }}
spec:
  type: NodePort
  # A message is known only by its source address, which this keeps.
  externalTrafficPolicy: Local
  ipFamilyPolicy: PreferDualStack
  publishNotReadyAddresses: true
  selector: {{ include "fencegate.selector" "gateway" }}
  ports:
    - name: kdump
      protocol: UDP
      port: {{ $port }}
      {{- if and (ge $port 30000) (le $port 32767) }}
      nodePort: {{ $port }}
      {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# From anywhere, since the chart cannot know the nodes' addresses.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fencegate.metadata" (list . "fencegate-kdump") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "fencegate.selector" "gateway" }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $port }}, protocol: UDP}]
{{- end }}
{{- end }}
