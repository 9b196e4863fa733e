{{- if (.Values.ui).enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fencegate.metadata" (list . "fencegate-ui") | nindent 2 }}
automountServiceAccountToken: {{ .Values.ui.kubernetes | default false }}
{{- if .Values.ui.kubernetes }}
---
# What doctor reads, and a watch on the incidents. It can change nothing, and sees no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencegate-ui
  labels: {{- include "fencegate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumeclaims, persistentvolumes]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [fencegate.io]
    resources: [fencingpolicies]
    verbs: [list]
  - apiGroups: [fencegate.io]
    resources: [nodefences]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencegate-ui
  labels: {{- include "fencegate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencegate-ui}
subjects:
  - {kind: ServiceAccount, name: fencegate-ui, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- end }}
