{{- $namespace := quote .Release.Namespace -}}
# All that the controller may do. It has no access to Secrets, and cannot watch
# pods, delete Nodes or touch VolumeAttachments. The tests run under exactly this.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fencegate-controller
  namespace: {{ $namespace }}
  labels: {{- include "fencegate.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencegate-controller
  labels: {{- include "fencegate.labels" . | nindent 4 }}
rules:
  # The taint, and its own annotations.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # The Fenceable and FenceFallback conditions, and failing a pod that has a finalizer.
  - apiGroups: [""]
    resources: [nodes/status, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  # Which volumes belong to the pods that stay, and whether an isolation covers a node's.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # For rebootGrace, medik8s' lease on a node. Its namespace may not exist, so no Role can say that.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [fencegate.io]
    resources: [fencingpolicies]
    verbs: [list, watch]
  - apiGroups: [fencegate.io]
    resources: [fencingpolicies/status]
    verbs: [patch]
  - apiGroups: [fencegate.io]
    resources: [nodefences]
    verbs: [get, list, watch, patch]
  - apiGroups: [fencegate.io]
    resources: [nodefences/status]
    verbs: [update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fencegate-controller
  labels: {{- include "fencegate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fencegate-controller}
subjects:
  - kind: ServiceAccount
    name: fencegate-controller
    namespace: {{ $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencegate-controller
  namespace: {{ $namespace }}
  labels: {{- include "fencegate.labels" . | nindent 4 }}
rules:
  # Its own NodeFences. It cannot delete those of other namespaces.
  - apiGroups: [fencegate.io]
    resources: [nodefences]
    verbs: [create, delete]
  # Leader election. A create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fencegate-controller]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencegate-controller
  namespace: {{ $namespace }}
  labels: {{- include "fencegate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencegate-controller}
subjects:
  - kind: ServiceAccount
    name: fencegate-controller
    namespace: {{ $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fencegate-controller
  namespace: kube-node-lease
  labels: {{- include "fencegate.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fencegate-controller
  namespace: kube-node-lease
  labels: {{- include "fencegate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fencegate-controller}
subjects:
  - kind: ServiceAccount
    name: fencegate-controller
    namespace: {{ $namespace }}
---
# Bound to nobody. If medik8s NodeHealthCheck is installed, it gains these rights by the label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencegate-remediation
  labels:
    {{- include "fencegate.labels" . | nindent 4 }}
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
rules:
  - apiGroups: [fencegate.io]
    resources: [nodefencetemplates]
    verbs: [get, list, watch]
  - apiGroups: [fencegate.io]
    resources: [nodefences]
    verbs: [get, list, watch, create, update, patch, delete]
