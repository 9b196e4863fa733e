{{- if .Values.gateway.enabled }}
{{- $gateway := .Values.gateway }}
{{- $replicas := include "fencegate.gatewayReplicas" . | int }}
{{- $sharesState := include "fencegate.sharesState" . }}
{{- if and (gt $replicas 1) (not $sharesState) }}
{{- fail "gateway.replicas is above 1, but each would keep its own holds; set gateway.etcd, or state.kubernetes in gateway.config" }}
{{- end }}
{{- $secrets := list }}
{{- range $gateway.secrets }}
{{- $secrets = append $secrets (kindIs "map" . | ternary . (dict "name" . "mountPath" (print "/etc/fencegate/secrets/" .))) }}
{{- end }}
apiVersion: v1
kind: Service
metadata: {{- include "fencegate.metadata" (list . "fencegate-gateway") | nindent 2 }}
spec:
  # A name for each pod, ready or not: the clients find the leader themselves.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "fencegate.selector" "gateway" }}
  ports:
    - {name: grpc, port: 7623}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "fencegate.metadata" (list . "fencegate-gateway") | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  serviceName: fencegate-gateway
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ $gateway.updateStrategy }}
  selector:
    matchLabels: {{ include "fencegate.selector" "gateway" }}
  template:
    metadata: {{- include "fencegate.podMetadata" (list . "gateway") | nindent 6 }}
    spec:
      {{- include "fencegate.podSpec" (list . "gateway") | nindent 6 }}
      serviceAccountName: fencegate-gateway
      # So that the pod's first process reaps what a fence agent leaves behind.
      shareProcessNamespace: true
      containers:
        - {{ include "fencegate.container" (list . "gateway") | indent 10 | trim }}
          args: [serve, --config=/etc/fencegate/config/fencegate.yaml]
          {{- with $gateway.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 7623}
            - {name: metrics, containerPort: 9623}
          # Whole volumes, because the kubelet never updates a subPath.
          volumeMounts:
            - {name: config, mountPath: /etc/fencegate/config, readOnly: true}
            - {name: tls, mountPath: /etc/fencegate/tls, readOnly: true}
            {{- range $index, $secret := $secrets }}
            - {name: secret-{{ $index }}, mountPath: {{ quote $secret.mountPath }}, readOnly: true}
            {{- end }}
            - {name: run, mountPath: /run/fencegate}
            - {name: tmp, mountPath: /tmp}
            {{- if not $sharesState }}
            - {name: state, mountPath: /var/lib/fencegate}
            {{- end }}
      volumes:
        - name: config
          secret:
            secretName: fencegate-gateway-config
        - name: tls
          secret:
            secretName: {{ quote $gateway.tlsSecret }}
        {{- range $index, $secret := $secrets }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ quote $secret.name }}
        {{- end }}
        - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if not $sharesState }}
        - name: state
          persistentVolumeClaim:
            claimName: {{ $gateway.volume.existingClaim | default "fencegate-gateway" | quote }}
        {{- end }}
---
# It has rights only to a state in Kubernetes. A cloud's workload identity can be bound to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fencegate.metadata" (list . "fencegate-gateway") | nindent 2 }}
  {{- with $gateway.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ not (empty (include "fencegate.stateNamespace" .)) }}
{{- if not (or $sharesState $gateway.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "fencegate.metadata" (list . "fencegate-gateway") | nindent 2 }}
  # The holds are on it.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $gateway.volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote $gateway.volume.size }}
{{- end }}
{{- end }}
