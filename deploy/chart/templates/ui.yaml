{{- if (.Values.ui).enabled }}
{{- $ui := .Values.ui }}
{{- $gateways := include "fencegate.gateways" . }}
{{- if not $gateways }}
{{- fail "ui.enabled is set, but there is no gateway to show; set controller.gateways, or gateway.enabled" }}
{{- end }}
{{- if or (eq $ui.clientName .Values.controller.clientName) (eq $ui.tlsSecret .Values.controller.tlsSecret) }}
{{- fail "the status page would have the controller's certificate, which can fence; give it its own ui.clientName and ui.tlsSecret" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fencegate.metadata" (list . "fencegate-ui") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{ include "fencegate.selector" "ui" }}
  strategy:
    # A surge would need a second node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata: {{- include "fencegate.podMetadata" (list . "ui") | nindent 6 }}
    spec:
      {{- include "fencegate.podSpec" (list . "ui") | nindent 6 }}
      serviceAccountName: fencegate-ui
      containers:
        - {{ include "fencegate.container" (list . "ui") | indent 10 | trim }}
          args:
            - ui
            - {{ print "--gateway=" $gateways | quote }}
            - --ca=/etc/fencegate/tls/ca.crt
            - --cert=/etc/fencegate/tls/tls.crt
            - --key=/etc/fencegate/tls/tls.key
            - {{ print "--rack-label=" $ui.rackLabel | quote }}
            {{- if $ui.kubernetes }}
            - --kubernetes
            - --namespace={{ .Release.Namespace }}
            {{- range $ui.accept }}
            - {{ print "--accept=" . | quote }}
            {{- end }}
            {{- end }}
            {{- /* Without hosts it listens on the pod's loopback, which no probe can reach. */}}
            {{- with $ui.hosts }}
            - --listen={{ include "fencegate.bind" (list $ 7624) }}
            - --allow-remote
            - --allow-host={{ join "," . }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            {{- end }}
          {{- with $ui.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 7624}
          volumeMounts:
            - {name: tls, mountPath: /etc/fencegate/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ quote $ui.tlsSecret }}
{{- if $ui.hosts }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fencegate.metadata" (list . "fencegate-ui") | nindent 2 }}
spec:
  selector: {{ include "fencegate.selector" "ui" }}
  ports:
    - {name: http, port: 7624, targetPort: http}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "fencegate.metadata" (list . "fencegate-ui") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ include "fencegate.selector" "ui" }}
  policyTypes: [Ingress, Egress]
  egress: {{ .Values.networkPolicy.uiEgress | default list | toJson }}
  {{- /* A rule with no peers would admit everyone. */}}
  {{- with and $ui.hosts .Values.networkPolicy.uiFrom }}
  ingress:
    - ports: [{port: 7624, protocol: TCP}]
      from: {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}
