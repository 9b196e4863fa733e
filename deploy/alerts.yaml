# Prometheus alerting rules. docs/runbook.md has an entry for each. Edit deploy/alerts.yaml,
# and copy it to deploy/chart/files/, since Helm reads nothing outside a chart.
#
# Replicas are taken together by their `job` and `namespace` labels. Leave out the
# group of a program that this Prometheus does not scrape, or it will be missed.
#
# An alert about a machine has the label `target` or `node`. The count after its `or`
# stands in where no name is served, as by an earlier release.
groups:
  - name: fencegate-gateway
    rules:
      - alert: FencegateGatewayNoLeader
        # The first part also finds one installation of several that has vanished.
        expr: |
          (
            max by (job, namespace) (max_over_time(fencegate_leader[1h]))
            unless max by (job, namespace) (fencegate_leader) == 1
          )
          or absent_over_time(fencegate_leader[1h])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No gateway leads, so nothing can be fenced and no held machine or barrier is watched.
          runbook: docs/runbook.md#fencegategatewaynoleader

      - alert: FencegateStoreUnwritable
        # A write that hangs has not failed yet, but the calls that wait for it do.
        expr: |
          max by (job, namespace, instance) (fencegate_store_writable) == 0
          or sum by (job, namespace, instance) (
            increase(fencegate_calls_total{result="STORE_UNAVAILABLE"}[5m])
          ) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The gateway at {{ $labels.instance }} cannot write its state, and so cannot fence.
          runbook: docs/runbook.md#fencegatestoreunwritable

      - alert: FencegateBreach
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="breach"})
          or on (job, namespace) (
            sum by (job, namespace) (increase(fencegate_events_total{kind="breach"}[15m])) > 0
            or max by (job, namespace) (fencegate_holds{state="breached"}) > 0
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.target "A machine" }} came on while it was held off.
          runbook: docs/runbook.md#fencegatebreach

      - alert: FencegateMachineSwitchedOff
        # Where FencegateNodeFenced tells of the same machine, this one is silent.
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="off"})
          unless on (target) label_replace(
            fencegate_controller_node_trouble{trouble="off"}, "target", "$1", "node", "(.*)"
          )
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.target }} was switched off, or fenced while it was off.
          runbook: docs/runbook.md#fencegatemachineswitchedoff

      - alert: FencegateTargetUnfit
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="unfit"})
          or on (job, namespace) max by (job, namespace) (fencegate_targets_unfit) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            A fence of {{ or $labels.target "some targets" }} would fail.
          runbook: docs/runbook.md#fencegatetargetunfit

      - alert: FencegateHoldOld
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="hold_old"})
          or on (job, namespace) max by (job, namespace) (fencegate_oldest_hold_age_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: >-
            A hold on {{ or $labels.target "a machine" }} has stood for over an hour.
          runbook: docs/runbook.md#fencegateholdold

      - alert: FencegateHoldOrphaned
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="hold_orphaned"})
          or on (job, namespace) max by (job, namespace) (fencegate_holds_orphaned) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            No target leads to {{ or $labels.target "a machine" }} any more, which is held,
            so nothing switches it off or keeps it so.
          runbook: docs/runbook.md#fencegateholdorphaned

      - alert: FencegateHoldBlind
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="hold_blind"})
          or on (job, namespace) max by (job, namespace) (fencegate_holds_blind) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.target "A machine" }} is held and cannot be read,
            so nothing would notice if it came on.
          runbook: docs/runbook.md#fencegateholdblind

      - alert: FencegateBarrierBreach
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="barrier_breach"})
          or on (job, namespace) (
            sum by (job, namespace) (increase(fencegate_events_total{kind="barrier_breach"}[15m])) > 0
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            A barrier was lifted while a hold isolated {{ or $labels.target "its machine" }}.
          runbook: docs/runbook.md#fencegatebarrierbreach

      - alert: FencegateBarrierNotBlocked
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="barrier_open"})
          or on (job, namespace) (
            sum by (job, namespace) (fencegate_barriers{state=~"open|blocking"}) > 0
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            A barrier that a hold wants is not in force,
            so {{ or $labels.target "its machine" }} may get through.
          runbook: docs/runbook.md#fencegatebarriernotblocked

      - alert: FencegateBarrierBlind
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="barrier_blind"})
          or on (job, namespace) max by (job, namespace) (fencegate_barriers_blind) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            A barrier of {{ or $labels.target "a machine" }} cannot be read,
            so nothing would notice if it were lifted.
          runbook: docs/runbook.md#fencegatebarrierblind

      - alert: FencegateBarrierNotLifted
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="barrier_lifting"})
          or on (job, namespace) max by (job, namespace) (fencegate_barriers{state="lifting"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.target "A machine" }} is released,
            but may still be cut off from its storage or network.
          runbook: docs/runbook.md#fencegatebarriernotlifted

      - alert: FencegateIsolatedNotOff
        expr: |
          max by (job, namespace, target) (fencegate_target_trouble{trouble="not_off"})
          or on (job, namespace) max by (job, namespace) (fencegate_holds_isolating) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.target "A machine" }} stays isolated and is not proven off,
            so it may still be running.
          runbook: docs/runbook.md#fencegateisolatednotoff

      - alert: FencegateBudgetSpent
        expr: max by (job, namespace) (fencegate_budget_usage_ratio) >= 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A budget is spent, so the next fence of a running machine under it is refused.
          runbook: docs/runbook.md#fencegatebudgetspent

      - alert: FencegateReloadFailed
        expr: fencegate_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The gateway at {{ $labels.instance }} has rejected its changed configuration.
          runbook: docs/runbook.md#fencegatereloadfailed

      - alert: FencegateGatewayNotificationsFailing
        expr: |
          fencegate_notification_receivers_failing > 0
          or increase(fencegate_notifications_dropped_total[1h]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Notifications of the gateway at {{ $labels.instance }} do not arrive.
          runbook: docs/runbook.md#fencegategatewaynotificationsfailing

      - alert: FencegateGatewayCertificateExpiring
        expr: fencegate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate of the gateway at {{ $labels.instance }}
            has less than 14 days left.
          runbook: docs/runbook.md#fencegategatewaycertificateexpiring

  - name: fencegate-controller
    rules:
      - alert: FencegateControllerNoLeader
        expr: |
          (
            max by (job, namespace) (max_over_time(fencegate_controller_leader[1h]))
            unless max by (job, namespace) (fencegate_controller_leader) == 1
          )
          or absent_over_time(fencegate_controller_leader[1h])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No controller leads, so a dead node's workloads stay where they are.
          runbook: docs/runbook.md#fencegatecontrollernoleader

      - alert: FencegateRecoveryBlocked
        # Over all reasons, so that a change of reason does not start the wait anew.
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble="blocked"})
          or on (job, namespace) (
            sum by (job, namespace) (
              fencegate_controller_blocked_incidents{reason!~"WrongMachine|NotBack|InMaintenance"}
            ) > 0
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            Something blocks the recovery of {{ or $labels.node "a node" }}.
          runbook: docs/runbook.md#fencegaterecoveryblocked

      - alert: FencegateRecoveryAwaitsMaintenance
        # Someone planned this, and a reboot or two should pass unremarked.
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble="maintenance"})
          or on (job, namespace) (
            sum by (job, namespace) (fencegate_controller_blocked_incidents{reason="InMaintenance"}) > 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The recovery of {{ or $labels.node "a node" }} waits for a maintenance to end.
          runbook: docs/runbook.md#fencegaterecoveryawaitsmaintenance

      - alert: FencegateWrongMachine
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble="wrong_machine"})
          or on (job, namespace) (
            sum by (job, namespace) (fencegate_controller_blocked_incidents{reason="WrongMachine"}) > 0
            or sum by (job, namespace) (
              increase(fencegate_controller_incidents_total{outcome="wrong_machine"}[15m])
            ) > 0
          )
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ or $labels.node "A node" }} kept running after its machine was confirmed off.
          runbook: docs/runbook.md#fencegatewrongmachine

      - alert: FencegateStorm
        expr: max by (job, namespace) (fencegate_controller_storm) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Many nodes are silent together, so running machines are spared for now.
          runbook: docs/runbook.md#fencegatestorm

      - alert: FencegateDrainTimeout
        expr: |
          max by (job, namespace, node) (
            max_over_time(fencegate_controller_node_trouble{trouble="drain_timeout"}[1h])
          )
          or on (job, namespace) (
            sum by (job, namespace) (
              increase(fencegate_controller_incidents_total{outcome="drain_timeout"}[1h])
            ) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            The volumes of {{ or $labels.node "a fenced node" }} did not detach in time.
          runbook: docs/runbook.md#fencegatedraintimeout

      - alert: FencegateNodeFenced
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble=~"off|isolated"})
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.node }} was fenced, so that its workloads could move.
          runbook: docs/runbook.md#fencegatenodefenced

      - alert: FencegateNodeLeftOff
        # The wait lets a machine boot that someone has started at once.
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble="left_off"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.node }} is left off after its fence.
            `fencegate on {{ $labels.node }}` starts it, if its target has that name.
          runbook: docs/runbook.md#fencegatenodeleftoff

      - alert: FencegateNodeNotBack
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble="not_back"})
          or on (job, namespace) (
            sum by (job, namespace) (fencegate_controller_blocked_incidents{reason="NotBack"}) > 0
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.node "A fenced node" }} was powered on, but has not come back.
          runbook: docs/runbook.md#fencegatenodenotback

      - alert: FencegateNodeUnfenceable
        expr: |
          max by (job, namespace, node) (fencegate_controller_node_trouble{trouble="unfenceable"})
          or on (job, namespace) sum by (job, namespace) (fencegate_controller_unfenceable_nodes) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The controller could not fence {{ or $labels.node "some nodes" }}.
          runbook: docs/runbook.md#fencegatenodeunfenceable

      - alert: FencegateControllerNotificationsFailing
        expr: |
          fencegate_controller_notification_receivers_failing > 0
          or increase(fencegate_controller_notifications_dropped_total[1h]) > 0
          or fencegate_controller_config_last_reload_successful == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Notifications of the controller at {{ $labels.instance }} do not arrive.
          runbook: docs/runbook.md#fencegatecontrollernotificationsfailing

      - alert: FencegateControllerCertificateExpiring
        expr: fencegate_controller_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The {{ $labels.certificate }} certificate of the controller at {{ $labels.instance }}
            has less than 14 days left.
          runbook: docs/runbook.md#fencegatecontrollercertificateexpiring
