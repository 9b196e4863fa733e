{{- with include "fencegate.stateNamespace" . }}
# All that a gateway may do in the cluster. It makes both objects itself, so no upgrade,
# uninstall or prune of this release touches the holds. It does that by server-side apply,
# the one kind of create that can be limited to a name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencegate-gateway
  namespace: {{ quote . }}
  labels: {{- include "fencegate.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fencegate-state]
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fencegate-gateway]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencegate-gateway
  namespace: {{ quote . }}
  labels: {{- include "fencegate.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencegate-gateway}
subjects:
  - kind: ServiceAccount
    name: fencegate-gateway
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
