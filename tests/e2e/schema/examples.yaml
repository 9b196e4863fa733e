# Valid configurations that have every key between them. No file or variable that they name exists.
listen: [unix:fencegate.sock, "127.0.0.1:7623"]
metrics: 127.0.0.1:9623
kdump: 127.0.0.1:7410
state: state
tls: {cert: server.crt, key: server.key, clientCa: ca.crt}
clients: [{name: ops, role: Admin, selector: {rack: 7}}]
budgets: [{maxOff: 1, selector: {rack: 7}}]
defaults: {settle: 1s, timeout: 1m, deviceTimeout: 5s, powerOnWindow: 1m, probeInterval: never, confirm: any}
include: []
targets: []
---
state: {kubernetes: {namespace: fencegate}}
targets: []
---
state:
  etcd:
    endpoints: ["https://127.0.0.1:2379"]
    prefix: /fencegate
    tls: {ca: ca.crt, cert: own.crt, key: own.key}
    username: fencegate
    password: secret
targets: []
---
state: {etcd: {endpoints: "http://127.0.0.1:2379", username: a, passwordFile: etcd.pw}}
targets: []
---
state: {etcd: {endpoints: "http://127.0.0.1:2379", username: a, passwordEnv: ETCD_PASSWORD}}
targets: []
---
credentials:
  a: {username: admin, password: 1234, kg: key}
  b: {username: admin, passwordFile: bmc.pw, kgFile: kg}
  c: {username: admin, passwordEnv: BMC_PASSWORD}
  d: {secretDir: bmc}
targets:
  - name: a
    labels: {rack: 7}
    identity: {uuid: 4c4c4544-0042-3010-8057-b4c04f335432, serial: 7}
    settle: 1s
    timeout: 1m
    deviceTimeout: 5s
    powerOnWindow: 1m
    probeInterval: 1m
    confirm: all
    devices:
      - address: redfish://127.0.0.1
        credentials: d
        tls: {pin: ["sha256:0101010101010101010101010101010101010101010101010101010101010101"]}
        identity: {serial: 8}
        rateLimit: {perSecond: 2.5, burst: 5}
        chassisCheck: false
      - {address: "redfish://127.0.0.2", credentials: c, tls: {ca: ca.crt}}
      - {address: "redfish://127.0.0.3", credentials: c, tls: {insecure: true}}
      - {address: "ipmi://127.0.0.1", credentials: b, identity: unchecked}
---
credentials:
  a: {username: fence, password: long-enough, privacyPassword: long-enough}
  b: {username: fence, passwordFile: auth.pw, privacyPasswordFile: privacy.pw}
  c: {username: fence, passwordEnv: AUTH, privacyPasswordEnv: PRIVACY}
  d: {community: private}
  e: {communityFile: community}
  f: {communityEnv: COMMUNITY}
  ceph: {username: client.fence, keyringFile: fence.keyring}
storage:
  - address: ceph://127.0.0.1:3300
    monitors: ["127.0.0.2:3300"]
    fsid: 0d7f6c3e-5f0a-4b8e-9a51-3c1d2e4f6a70
    credentials: ceph
    csiDrivers: [rbd.csi.ceph.com]
    selector: {}
targets:
  - name: a
    addresses: [127.0.0.11]
    devices:
      - address: agent://fence_dummy
        options: {a: {file: a.pw}, b: {env: B}, plug: 7}
    feeds: [{address: "snmp://127.0.0.1?outlet=7", credentials: b}]
    ports: [{address: "snmp://127.0.0.2?port=Ethernet7", credentials: e, rateLimit: {perSecond: 1}}]
---
credentials:
  ssh: {sshKeyFile: id_ed25519, passwordFile: passphrase}
  tls: {certFile: own.crt, keyFile: own.key}
targets:
  - name: a
    devices:
      - {address: "qemu+ssh://fence@127.0.0.1/system?domain=a", credentials: ssh, ssh: {knownHosts: known_hosts}}
      - {address: "qemu+ssh://fence@127.0.0.2/system?domain=a", credentials: ssh, ssh: {pin: ["SHA256:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"]}}
      - {address: "qemu+tls://127.0.0.3/system?domain=a", credentials: tls, tls: {ca: ca.crt}}
---
credentials:
  vc: {username: fence, passwordFile: vc.pw}
providers:
  - address: vsphere://127.0.0.1
    credentials: vc
    tls: {ca: ca.crt}
    rateLimit: {perSecond: 1}
    scope: {folder: dc/vm/prod}
    labels: {cluster: prod}
    settle: 1s
    timeout: 1m
    deviceTimeout: 5s
    powerOnWindow: 1m
    probeInterval: 1m
    confirm: any
---
credentials:
  aws: {username: AKIAEXAMPLE, passwordFile: aws.secret}
  google: {serviceAccountFile: key.json}
  azure: {tenantId: tenant, clientId: client, clientSecretFile: azure.secret, authorityHost: "https://127.0.0.1"}
  b: {clientSecret: secret}
  c: {clientSecretEnv: AZURE_SECRET}
  d: {federatedTokenFile: token}
providers:
  - {address: "aws://?region=eu-west-1", credentials: aws, endpoint: "https://127.0.0.1", scope: {tag: a=b}}
  - {address: "gce://", credentials: google, scope: {project: my-project}}
  - {address: "azure://", credentials: azure, scope: {resourceGroup: 9d3a7f64-21c8-4be0-8f15-7a60c4d2e98b/prod}}
targets:
  - name: a
    devices: [{address: "aws:///eu-west-1a/i-0123456789abcdef0", credentials: aws, endpoint: "https://127.0.0.1"}]
---
targets: []
notify:
  - {url: "https://127.0.0.1/a", format: slack, events: [breach], labels: {site: a}, tls: {ca: ca.crt}}
  - {urlFile: hook.url}
  - {urlEnv: HOOK_URL}
