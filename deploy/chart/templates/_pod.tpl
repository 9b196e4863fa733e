{{/* What the chart's pods share. Each takes the root and the component. */}}

{{- define "fencegate.podMetadata" -}}
{{- $own := get (first .).Values (last .) -}}
{{- $labels := include "fencegate.labels" (first .) | fromYaml -}}
labels: {{- merge (dict "app.kubernetes.io/component" (last .)) $labels ($own.podLabels | default dict) | toYaml | nindent 2 }}
{{- with $own.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "fencegate.podSpec" -}}
{{- $values := (first .).Values -}}
{{- $own := get $values (last .) -}}
{{- $openshift := $values.openshift -}}
{{- if not (kindIs "bool" $openshift) -}}
{{- $openshift = (first .).Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- end -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift takes these from the namespace's range, and refuses a pod with others. */}}
  {{- if not $openshift }}
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{ include "fencegate.selector" (last .) }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: topology.kubernetes.io/zone
          labelSelector:
            matchLabels: {{ include "fencegate.selector" (last .) }}
{{- /* The status page must not take the place of a workload. */}}
{{- with and (ne (last .) "ui") $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $own.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "fencegate.container" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{- $version := $image.tag | default $root.Chart.AppVersion | printf ":%s" -}}
{{- with $image.digest }}{{ $version = printf "@%s" . }}{{ end -}}
name: {{ last . }}
image: {{ print $image.repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{- (get $root.Values (last .)).resources | default dict | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- if ne (last .) "ui" }}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
{{- end }}
