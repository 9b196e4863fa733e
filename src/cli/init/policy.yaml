apiVersion: fencegate.io/v1alpha1
kind: FencingPolicy
metadata:
  name: default
spec:
  # Records in a NodeFence what would be done, and does none of it. false arms the policy.
  dryRun: true
  # A silent node that also answers nothing on the network has panicked or frozen, and is switched
  # off after this long. One that still answers may have healthy workloads, and gets 60s.
  unreachableAfter: 15s
  # Once its workloads are freed, Auto powers on a machine that was found running, and leaves off
  # one that was found off. PowerOn always starts it, and StayOff leaves it for you to look at.
  afterRelease: Auto
  # Without this, a reboot that nobody drained or announced is cut short too. With it, the pods of
  # a node that shows a boot wait that much longer, also when it has reset itself after a panic.
  # rebootGrace: 10m
