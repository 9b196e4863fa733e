# The gateway on its management host. `install-gateway` copies this to /etc/fencegate.
listen: [unix:/run/fencegate/fencegate.sock, "0.0.0.0:7623"]
state: /var/lib/fencegate
tls:
  cert: secrets/pki/server.crt
  key: secrets/pki/server.key
  clientCa: secrets/pki/ca.crt
clients:
  - {name: fencegate-controller, role: fencer}
include: [targets.d]
