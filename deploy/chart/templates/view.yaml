# Bound to nobody. Kubernetes' role `view`, and so `edit` and `admin`, gain it by the label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fencegate-view
  labels:
    {{- include "fencegate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [fencegate.io]
    resources: [nodefences, nodefencetemplates, fencingpolicies]
    verbs: [get, list, watch]
