apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fencingpolicies.fencegate.io
spec:
  group: fencegate.io
  names:
    categories:
    - fencegate
    kind: FencingPolicy
    plural: fencingpolicies
    singular: fencingpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.suspectAfter
      name: Suspect after
      type: string
    - jsonPath: .spec.fenceAfter
      name: Fence after
      type: string
    - jsonPath: .spec.dryRun
      name: Dry run
      type: boolean
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.matchedNodes
      name: Matched
      type: integer
    - jsonPath: .status.fenceableNodes
      name: Fenceable
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Turns on automatic fencing. When several select a node, the first by name wins.
        properties:
          spec:
            default:
              afterRelease: Auto
              drainTimeout: 10m
              dryRun: false
              fenceAfter: 60s
              isolate: Never
              maxConcurrent: 2
              nodeSelector: {}
              paused: false
              probeKubelet: true
              stormDelay: 5m
              suspectAfter: 12s
            description: Which nodes are fenced when they fall silent, and how soon.
            properties:
              afterRelease:
                default: Auto
                description: >-
                  What happens to the machine once its workloads are freed. Auto powers it on if
                  it was found running or came on while held, and leaves it off otherwise.
                enum:
                - Auto
                - PowerOn
                - StayOff
                type: string
              crashDump:
                description: Lets a machine write a crash dump before it is switched off.
                properties:
                  nmi:
                    default: false
                    description: >-
                      First send a non-maskable interrupt, which crashes a kernel that is set up for
                      it.
                    type: boolean
                  wait:
                    description: >-
                      The most by which the off is delayed. It goes sooner if kdump's messages stop,
                      or never come.
                    maxLength: 18
                    minLength: 2
                    pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                required:
                - wait
                type: object
                x-kubernetes-validations:
                - message: wait must be from 1s to 30m
                  rule: duration(self.wait) >= duration('1s') && duration(self.wait) <= duration('30m')
              drainTimeout:
                default: 10m
                description: How long to wait for volumes to detach before alerting and releasing the hold.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              dryRun:
                default: false
                description: Record what would be done, and do none of it.
                type: boolean
              fenceAfter:
                default: 60s
                description: >-
                  How long it must stand still before a machine that is not off is switched off,
                  or `never`.
                maxLength: 18
                minLength: 2
                pattern: ^(never|([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?)$
                type: string
              isolate:
                default: Never
                description: >-
                  When the machine is cut off from its volumes by the gateway's barriers.
                  WhenPowerUnknown does that after fenceAfter if its power cannot be read, and evicts if
                  every shared volume is covered. Always also blocks its storage once it is proven
                  off.
                enum:
                - Never
                - WhenPowerUnknown
                - Always
                type: string
              maxConcurrent:
                default: 2
                description: >-
                  How many running machines may be in the course of being fenced, in the whole
                  cluster.
                format: int32
                maximum: 1000.0
                minimum: 1.0
                type: integer
              nodeSelector:
                default: {}
                description: The nodes that this policy covers. Empty selects all.
                properties:
                  matchExpressions:
                    description: Requirements that a node must all meet.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a node must have.
                    type: object
                type: object
              paused:
                default: false
                description: Start no fence. Those that are confirmed go on.
                type: boolean
              probeKubelet:
                default: true
                description: >-
                  Probe each kubelet's port, so that a machine which is off is found in about two
                  seconds.
                type: boolean
              quorums:
                description: >-
                  Groups of nodes of which only so many may be down. They count for every node
                  and NodeFence, whichever policy selects it.
                items:
                  properties:
                    maxDown:
                      description: No running member is switched off while this many others are down.
                      format: int32
                      maximum: 1000.0
                      minimum: 1.0
                      type: integer
                    nodeSelector:
                      description: The members.
                      properties:
                        matchExpressions:
                          description: Requirements that a node must all meet.
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a node must have.
                          type: object
                      type: object
                  required:
                  - maxDown
                  - nodeSelector
                  type: object
                maxItems: 16
                type: array
              rebootGrace:
                description: >-
                  Extra time for a node whose device shows a boot, or that a reboot tool has
                  marked.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              returnAfter:
                description: How long a node that is back must be Ready before its taint goes.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              stormDelay:
                default: 5m
                description: >-
                  How long running machines are spared when three or more nodes are silent
                  together.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              suspectAfter:
                default: 12s
                description: >-
                  How long a node's Lease must stand still before the gateway is asked about its
                  power. A machine that is off is fenced at once.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              unhealthyConditions:
                description: >-
                  Also fence a node that heartbeats, but has had one of these conditions for too
                  long.
                items:
                  properties:
                    for:
                      description: How long the controller must have seen it so.
                      maxLength: 18
                      minLength: 2
                      pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                      type: string
                    status:
                      description: "\"True\", \"False\" or \"Unknown\", in quotes."
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The type of a Node condition, such as Ready or KernelDeadlock.
                      maxLength: 316
                      minLength: 1
                      pattern: ^[A-Za-z0-9][-A-Za-z0-9_./]*$
                      type: string
                  required:
                  - for
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
              unreachableAfter:
                description: >-
                  In place of fenceAfter, for a node that has neither renewed its Lease nor
                  answered the probe for this long, as after a kernel panic.
                maxLength: 18
                minLength: 2
                pattern: ^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
            type: object
            x-kubernetes-validations:
            - message: suspectAfter must be at least 1s
              rule: duration(self.suspectAfter) >= duration('1s')
            - message: fenceAfter must be never, or at least suspectAfter
              rule: >-
                self.fenceAfter == 'never' || duration(self.fenceAfter) >=
                duration(self.suspectAfter)
          status:
            nullable: true
            properties:
              fenceableNodes:
                default: 0
                description: Those of them whose Fenceable condition is True, and that no label excludes.
                format: int32
                type: integer
              matchedNodes:
                default: 0
                description: The nodes that it selects, and that no policy before it by name does.
                format: int32
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the policy that was counted for.
                format: int64
                type: integer
            type: object
        title: FencingPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodefences.fencegate.io
spec:
  group: fencegate.io
  names:
    categories:
    - fencegate
    kind: NodeFence
    plural: nodefences
    singular: nodefence
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Fenced")].status
      name: Fenced
      type: string
    - jsonPath: .status.conditions[?(@.type=="Evicted")].status
      name: Evicted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Recovered")].status
      name: Recovered
      type: string
    - jsonPath: .status.conditions[?(@.type=="Isolated")].status
      name: Isolated
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Switches off the node that it is named after, and frees its pods and volumes.
        properties:
          spec:
            default: {}
            description: What is asked for. All of it is optional.
            properties:
              afterRelease:
                description: Auto, PowerOn or StayOff, in place of the policy's afterRelease.
                enum:
                - Auto
                - PowerOn
                - StayOff
                type: string
              drill:
                description: >-
                  Set by `fencegate drill`. The node must be healthy, cordoned and drained, every
                  guard applies, and the fence is undone where another would wait.
                type: boolean
              dryRun:
                description: >-
                  Say what would happen or what would block it, and touch nothing. An earlier
                  release takes it for a real fence, unless the generateName is NODE.dry-run-.
                type: boolean
              reason:
                description: Why, for the gateway's history.
                maxLength: 200
                type: string
            type: object
            x-kubernetes-validations:
            - message: dryRun cannot be changed; make another NodeFence
              rule: (has(self.dryRun) && self.dryRun) == (has(oldSelf.dryRun) && oldSelf.dryRun)
            - message: drill cannot be changed; make another NodeFence
              rule: (has(self.drill) && self.drill) == (has(oldSelf.drill) && oldSelf.drill)
          status:
            description: What has happened so far.
            nullable: true
            properties:
              bootID:
                description: The node's boot id when it was fenced.
                type: string
              breached:
                description: The machine came on while it was held.
                type: boolean
              conditions:
                description: >-
                  Blocked, Fenced, Isolated, Evicted and Recovered; for NodeHealthCheck,
                  Processing and Succeeded. Fenced is true only of a machine that was proven off.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deletedPods:
                description: >-
                  The evicted pods that have no owner, and so are gone for good, as
                  namespace/name.
                items:
                  type: string
                type: array
              eventLog:
                description: >-
                  The end of the device's own log of hardware events, as it was read after the
                  fence.
                nullable: true
                properties:
                  entries:
                    description: At most 20, oldest first.
                    items:
                      properties:
                        log:
                          description: Which of the device's logs it is from, such as SEL.
                          type: string
                        message:
                          type: string
                        severity:
                          description: ok, warning or critical.
                          type: string
                        time:
                          description: When it was logged, by the device's clock.
                          format: date-time
                          nullable: true
                          type: string
                      required:
                      - log
                      - message
                      type: object
                    type: array
                  message:
                    description: Which device was read, or why it could not be.
                    type: string
                required:
                - message
                type: object
              evictedPods:
                description: The evicted pods whose owners should replace them.
                items:
                  properties:
                    claims:
                      description: >-
                        Its first four PersistentVolumeClaims. Only the first 200 pods have this and
                        the next.
                      items:
                        type: string
                      type: array
                    name:
                      type: string
                    namespace:
                      type: string
                    owner:
                      description: Its controller, as Kind/name.
                      type: string
                    replaceTime:
                      description: The owner's pods that were created from this time on count as replacements.
                      format: date-time
                      type: string
                    replacement:
                      description: The pod that runs in its place.
                      nullable: true
                      properties:
                        name:
                          type: string
                        node:
                          type: string
                        runningTime:
                          description: When the controller saw it running.
                          format: date-time
                          type: string
                      required:
                      - name
                      - node
                      - runningTime
                      type: object
                  required:
                  - name
                  - namespace
                  - owner
                  - replaceTime
                  type: object
                type: array
              evidence:
                description: The gateway's proof that the machine is off.
                nullable: true
                properties:
                  basis:
                    description: Which device said what, or who attested and why.
                    type: string
                  confirmTime:
                    description: When it was confirmed, by the gateway's clock.
                    format: date-time
                    type: string
                  crashDump:
                    description: How the wait for a crash dump went.
                    type: string
                  foundOn:
                    description: The machine was running when the fence began.
                    type: boolean
                  hasEventLog:
                    description: The device has an event log, which the gateway reads after the fence.
                    type: boolean
                  identityVerified:
                    description: The device showed that it is the expected machine.
                    type: boolean
                  offSinceTime:
                    description: Off since when, by the gateway's clock.
                    format: date-time
                    type: string
                required:
                - basis
                - confirmTime
                - foundOn
                - identityVerified
                - offSinceTime
                type: object
              isolation:
                description: >-
                  The gateway has proven the machine cut off. Without `evidence`, it may still be
                  running.
                nullable: true
                properties:
                  afterOff:
                    description: The machine was proven off first.
                    type: boolean
                  awaitsBootID:
                    description: The node was heartbeating, so it may yet post the id of a boot from before.
                    type: boolean
                  bootIDs:
                    description: >-
                      The boots that may have been running when it was isolated. Only another one
                      ends it.
                    items:
                      type: string
                    type: array
                  breaches:
                    description: How often the gateway has found one of its barriers lifted.
                    format: int32
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  confirmTime:
                    description: When the controller learned of it.
                    format: date-time
                    type: string
                  coverage:
                    default:
                      network: false
                    description: What the machine was proven to be cut off from.
                    properties:
                      csiDrivers:
                        description: The volumes of these CSI drivers.
                        items:
                          type: string
                        type: array
                      network:
                        default: false
                        description: All that travels over its switch ports.
                        type: boolean
                    type: object
                required:
                - confirmTime
                type: object
              lastHeartbeatTime:
                description: The node's last heartbeat, by its own clock.
                format: date-time
                nullable: true
                type: string
              lateHeartbeatTime:
                description: A heartbeat that arrived after the confirmation, by the node's own clock.
                format: date-time
                nullable: true
                type: string
              message:
                description: Where the incident stands, and what to do if it is blocked.
                type: string
              node:
                description: The node's name. Later edits of the NodeFence do not change it.
                type: string
              nodeUID:
                description: The Node's UID. A new Node of the same name is left alone.
                type: string
              phase:
                description: The step that the incident has reached. Done and Cancelled are final.
                enum:
                - Suspect
                - Fencing
                - Evicting
                - Draining
                - Halted
                - Releasing
                - Returning
                - Done
                - Cancelled
                type: string
              phaseTime:
                description: When the phase began.
                format: date-time
                type: string
              policy:
                description: The FencingPolicy that selected the node when the incident began.
                type: string
              powerOn:
                description: "Whether the machine is powered on after the release: Pending, Done or Skipped."
                enum:
                - Pending
                - Done
                - Skipped
                type: string
              providerID:
                description: The Node's providerID, which a cloud's target must match.
                type: string
              reason:
                description: Where the incident stands, in one word.
                type: string
              reboot:
                description: What was seen of a reboot.
                nullable: true
                properties:
                  deviceSign:
                    description: >-
                      What its device showed of a boot. It still counts if the device then falls
                      silent.
                    type: string
                  graceEndTime:
                    description: >-
                      When rebootGrace ends. It is set once, so a machine that boots in a loop gains
                      nothing.
                    format: date-time
                    nullable: true
                    type: string
                  message:
                    description: Why the machine was last spared, or why an announcement does not count.
                    type: string
                required:
                - message
                type: object
              returnBootID:
                description: The boot id that it came back with. Another starts that time anew.
                type: string
              returnTime:
                description: Since when the node has been back and Ready.
                format: date-time
                nullable: true
                type: string
              round:
                description: >-
                  How often a health check's node has come back and died again. From 1 on, the
                  hold's id ends in a dash and this number.
                format: int32
                maximum: 65535.0
                minimum: 0.0
                type: integer
              switchOffTime:
                description: When the guards allowed switching off a machine that was not known to be off.
                format: date-time
                nullable: true
                type: string
              systemUUID:
                description: The identity that the machine must show to the gateway.
                type: string
              target:
                description: The gateway's name for the machine. The hold's id is this NodeFence's UID.
                type: string
              timeline:
                description: >-
                  Each reason that the incident has had. Of more than 40, the first and last 20
                  are kept.
                items:
                  properties:
                    message:
                      description: The start of the message. It is kept only if the incident was blocked.
                      type: string
                    reason:
                      type: string
                    time:
                      description: By the controller's clock; for LastHeartbeat, by the node's.
                      format: date-time
                      type: string
                  required:
                  - reason
                  - time
                  type: object
                type: array
              unhealthyCondition:
                description: >-
                  The condition that opened the incident, as Type=Status. Empty if the node fell
                  silent.
                type: string
              volumes:
                description: The volumes that were attached to the node when it was freed, at most 200.
                items:
                  properties:
                    detachTime:
                      description: When the controller saw it detached.
                      format: date-time
                      nullable: true
                      type: string
                    name:
                      description: The PersistentVolume.
                      type: string
                  required:
                  - name
                  type: object
                type: array
            required:
            - message
            - node
            - phase
            - phaseTime
            - reason
            type: object
        title: NodeFence
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodefencetemplates.fencegate.io
spec:
  group: fencegate.io
  names:
    categories:
    - fencegate
    kind: NodeFenceTemplate
    plural: nodefencetemplates
    singular: nodefencetemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.afterRelease
      name: After release
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A remediation template for medik8s NodeHealthCheck.
        properties:
          spec:
            default: {}
            description: The NodeFences that NodeHealthCheck makes.
            properties:
              template:
                default:
                  spec: {}
                properties:
                  spec:
                    default: {}
                    description: What is asked for. All of it is optional.
                    properties:
                      afterRelease:
                        description: Auto, PowerOn or StayOff, in place of the policy's afterRelease.
                        enum:
                        - Auto
                        - PowerOn
                        - StayOff
                        type: string
                      reason:
                        description: Why, for the gateway's history.
                        maxLength: 200
                        type: string
                    type: object
                type: object
            type: object
        title: NodeFenceTemplate
        type: object
    served: true
    storage: true
