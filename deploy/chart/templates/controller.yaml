{{- $gateways := include "fencegate.gateways" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fencegate.metadata" (list . "fencegate-controller") | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{ include "fencegate.selector" "controller" }}
  strategy:
    # A surge would need one more node than there are replicas.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata: {{- include "fencegate.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      {{- include "fencegate.podSpec" (list . "controller") | nindent 6 }}
      serviceAccountName: fencegate-controller
      containers:
        - {{ include "fencegate.container" (list . "controller") | indent 10 | trim }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --metrics={{ include "fencegate.bind" (list . 9623) }}
            {{- if $gateways }}
            - {{ print "--gateway=" $gateways | quote }}
            - --ca=/etc/fencegate/tls/ca.crt
            - --cert=/etc/fencegate/tls/tls.crt
            - --key=/etc/fencegate/tls/tls.key
            {{- end }}
            {{- if .Values.controller.notifySecret }}
            - --notify=/etc/fencegate/notify/notify.yaml
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- with .Values.controller.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9623}
      {{- if or $gateways .Values.controller.notifySecret }}
          volumeMounts:
            {{- if $gateways }}
            - {name: tls, mountPath: /etc/fencegate/tls, readOnly: true}
            {{- end }}
            {{- if .Values.controller.notifySecret }}
            - {name: notify, mountPath: /etc/fencegate/notify, readOnly: true}
            {{- end }}
      volumes:
        {{- if $gateways }}
        - name: tls
          secret:
            secretName: {{ quote .Values.controller.tlsSecret }}
        {{- end }}
        {{- with .Values.controller.notifySecret }}
        # Optional, since its loss must not keep a controller from starting.
        - name: notify
          secret: {secretName: {{ quote . }}, optional: true}
        {{- end }}
      {{- end }}
