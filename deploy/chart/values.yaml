image:
  # No image is published. Build one from deploy/Containerfile, push it, and name it here.
  repository: localhost/fencegate
  # The default is the chart's appVersion.
  tag: ""
  # sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

priorityClassName: system-cluster-critical
# "::" where pods have only IPv6.
bindAddress: 0.0.0.0
# true leaves the pods' user and groups to the cluster, and false sets them to 65532.
# auto is true where the API security.openshift.io/v1 exists, which `helm template` cannot see.
openshift: auto

controller:
  # 0 installs only the kinds and the role, for a controller that runs elsewhere.
  replicas: 2
  # Every gateway outside the chart, as https://HOST:PORT.
  gateways: []
  # A Secret with tls.crt, tls.key and ca.crt.
  tlsSecret: fencegate-controller-tls
  # The DNS name or URI in that certificate. It owns the holds.
  clientName: fencegate-controller
  # A Secret with notify.yaml, which lists webhooks, and any files that it names.
  notifySecret: ""
  env: []
  # No limits: it must not be throttled or killed in the outage that it is there for.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  # Never tolerate every taint: the pod would be placed on a dead node, and stay there.
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
  podLabels: {}
  podAnnotations: {}

gateway:
  # Prefer a host outside the cluster: a gateway cannot fence the node that it died with.
  enabled: false
  # More than one needs `etcd`, or `state: {kubernetes: {namespace: NAME}}` in `config`.
  # The default is 2 with the latter, and otherwise 1.
  # replicas: 2
  # The text of the configuration, best given as --set-file gateway.config=inventory.yaml.
  # The chart adds listen, metrics, state, tls and clients, and refuses an unknown key.
  config: |
    targets: []
  # Secrets that the configuration names. A NAME is mounted at /etc/fencegate/secrets/NAME, which the
  # configuration can also write as ../secrets/NAME. For another place, give {name, mountPath}.
  secrets: []
  # The configuration's clients. The controller is added as a fencer, unless it is listed.
  clients: []
  # A Secret with tls.crt, tls.key and ca.crt.
  tlsSecret: fencegate-gateway-tls
  # The configuration's state.etcd, in place of a volume. Its files come from `secrets`.
  etcd: {}
  volume:
    size: 1Gi
    storageClassName: ""
    existingClaim: ""
  # OnDelete lets you replace the standbys before the leader.
  updateStrategy: RollingUpdate
  # For a cloud's workload identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  env: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
  podLabels: {}
  podAnnotations: {}

# The status page. It has no login: see docs/status-page.md.
ui:
  enabled: false
  # A Secret with tls.crt, tls.key and ca.crt.
  tlsSecret: fencegate-ui-tls
  # The DNS name or URI in that certificate. The chart's gateway lists it as a viewer.
  clientName: fencegate-ui
  # The names under which a login proxy serves it. With none, it has no Service, and only
  # `kubectl port-forward` reaches it.
  hosts: []
  # Show incidents and doctor's findings. For that it may list all pods, nodes and volumes.
  kubernetes: true
  # As for `fencegate doctor --accept`.
  accept: []
  rackLabel: rack
  env: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
  podLabels: {}
  podAnnotations: {}

certManager:
  # Has cert-manager fill the tlsSecrets.
  enabled: false
  # {name, kind, group}. It must put ca.crt into the Secret. Without one, the chart makes
  # an authority for its own gateway.
  issuerRef: {}

# For the Prometheus Operator.
monitoring:
  # Scrapes the chart's pods.
  podMonitor: false
  # The alerts. Those of the gateway come with gateway.enabled or externalGateway.
  prometheusRule: false
  # The same Prometheus scrapes a gateway that is not the chart's.
  externalGateway: false
  # For both, if your Prometheus selects by label, as in {release: kube-prometheus-stack}.
  labels: {}

networkPolicy:
  enabled: true
  # Peers that may call the gateway, besides the controller and the status page. [] is nobody.
  clientsFrom: []
  # Peers that may read the metrics. [] is nobody.
  metricsFrom:
    - namespaceSelector: {}
  # Peers that may read the status page, if it has ui.hosts: the login proxy. [] is nobody.
  uiFrom: []
  # Egress rules. The chart cannot know where DNS, the API server, etcd and the devices
  # are, so these allow everything.
  controllerEgress: [{}]
  gatewayEgress: [{}]
  uiEgress: [{}]
  # Added to gatewayEgress if the state is in Kubernetes: the way to the API server.
  stateEgress:
    - ports: [{port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]
  # Added to controllerEgress, for the probe of the kubelets. Without `to`, a rule covers IPv4 and
  # IPv6, and also the nodes' own addresses, which some network plug-ins match by no ipBlock.
  kubeletEgress:
    - ports: [{port: 10250, protocol: TCP}]
