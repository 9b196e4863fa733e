# For `promtool test rules`. Each series has one value a minute, and the clock starts at 0.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - name: a standby takes over, and later both stand by
    interval: 1m
    input_series:
      - series: fencegate_leader{job="a", instance="1"}
        values: 1x4 0x15
      - series: fencegate_leader{job="a", instance="2"}
        values: 0x5 1x4 0x9
    promql_expr_test:
      - expr: &firing0 count by (job) (ALERTS{alertname="FencegateGatewayNoLeader", alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - {expr: *firing0, eval_time: 10m, exp_samples: []}
      - {expr: *firing0, eval_time: 14m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: one installation of two vanishes
    interval: 1m
    input_series:
      - series: fencegate_leader{job="a"}
        values: 1x4 stale
      - series: fencegate_leader{job="b"}
        values: 1x20
    promql_expr_test:
      - expr: &firing1 count by (job) (ALERTS{alertname="FencegateGatewayNoLeader", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing1, eval_time: 8m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: no gateway was ever scraped
    interval: 1m
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="FencegateGatewayNoLeader", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{}', value: 1}]

  - name: writes fail, and then work again
    interval: 1m
    input_series:
      - series: fencegate_store_writable{job="a"}
        values: 1x4 0x4 1x4
    promql_expr_test:
      - expr: &firing3 count by (job) (ALERTS{alertname="FencegateStoreUnwritable", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing3, eval_time: 7m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing3, eval_time: 11m, exp_samples: []}

  - name: a write hangs
    interval: 1m
    input_series:
      - series: fencegate_store_writable{job="a"}
        values: 1x20
      - series: fencegate_calls_total{job="a", result="STORE_UNAVAILABLE"}
        values: 0x4 1x15
      - series: fencegate_calls_total{job="a", result="NOT_OFF"}
        values: 0+1x20
    promql_expr_test:
      - expr: &firing4 count by (job) (ALERTS{alertname="FencegateStoreUnwritable", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing4, eval_time: 7m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing4, eval_time: 15m, exp_samples: []}

  - name: a breach is answered between two scrapes, and the gateway restarts
    interval: 1m
    input_series:
      - series: fencegate_events_total{job="a", kind="breach"}
        values: 0x4 1x20 0x9
      - series: fencegate_events_total{job="a", kind="released"}
        values: 0+1x35
    promql_expr_test:
      - expr: &firing5 count by (job) (ALERTS{alertname="FencegateBreach", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing5, eval_time: 5m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing5, eval_time: 30m, exp_samples: []}

  - name: a breached machine stays on
    interval: 1m
    input_series:
      - series: fencegate_holds{job="a", state="breached"}
        values: 0x4 1x60
      - series: fencegate_holds{job="a", state="confirmed"}
        values: 1x65
    promql_expr_test:
      - expr: &firing6 count by (job) (ALERTS{alertname="FencegateBreach", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing6, eval_time: 60m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a BMC restarts, and later fails for good
    interval: 1m
    input_series:
      - series: fencegate_targets_unfit{job="a"}
        values: 1x9 0x4 2x20
    promql_expr_test:
      - expr: &firing7 count by (job) (ALERTS{alertname="FencegateTargetUnfit", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - {expr: *firing7, eval_time: 25m, exp_samples: []}
      - {expr: *firing7, eval_time: 31m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a hold is forgotten
    interval: 1m
    input_series:
      - series: fencegate_oldest_hold_age_seconds{job="a"}
        values: 0+60x70
    promql_expr_test:
      - expr: &firing8 count by (job) (ALERTS{alertname="FencegateHoldOld", alertstate="firing"})
        eval_time: 60m
        exp_samples: []
      - {expr: *firing8, eval_time: 61m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a held target leaves the inventory
    interval: 1m
    input_series:
      - series: fencegate_holds_orphaned{job="a"}
        values: 0x9 1x9
    promql_expr_test:
      - expr: &firing9 count by (job) (ALERTS{alertname="FencegateHoldOrphaned", alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - {expr: *firing9, eval_time: 16m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a held machine's BMC restarts, and later dies
    interval: 1m
    input_series:
      - series: fencegate_holds_blind{job="a"}
        values: 0 1x2 0x5 1x9 0x2
    promql_expr_test:
      - expr: &blind count by (job) (ALERTS{alertname="FencegateHoldBlind", alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - {expr: *blind, eval_time: 12m, exp_samples: []}
      - {expr: *blind, eval_time: 16m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *blind, eval_time: 21m, exp_samples: []}

  - name: a barrier is lifted and put back between two scrapes
    interval: 1m
    input_series:
      - series: fencegate_events_total{job="a", kind="barrier_breach"}
        values: 0x4 1x30
      - series: fencegate_events_total{job="a", kind="barrier_lifted"}
        values: 0+1x35
    promql_expr_test:
      - expr: &lifted count by (job) (ALERTS{alertname="FencegateBarrierBreach", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *lifted, eval_time: 5m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *lifted, eval_time: 30m, exp_samples: []}

  - name: one barrier takes hold at once, and another wavers short of it
    interval: 1m
    input_series:
      - series: fencegate_barriers{job="a", state="open"}
        values: 0 1 0 0 0 1 0 1 0 0 0
      - series: fencegate_barriers{job="a", state="blocking"}
        values: 0 0 0 0 0 0 1 0 1 0 0
      - series: fencegate_barriers{job="a", state="blocked"}
        values: 0 0 1x8
    promql_expr_test:
      - expr: &open count by (job) (ALERTS{alertname="FencegateBarrierNotBlocked", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *open, eval_time: 6m, exp_samples: []}
      - {expr: *open, eval_time: 8m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *open, eval_time: 10m, exp_samples: []}

  - name: a switch restarts, and later dies
    interval: 1m
    input_series:
      - series: fencegate_barriers_blind{job="a"}
        values: 0 1x2 0x5 1x9 0x2
    promql_expr_test:
      - expr: &unread count by (job) (ALERTS{alertname="FencegateBarrierBlind", alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - {expr: *unread, eval_time: 12m, exp_samples: []}
      - {expr: *unread, eval_time: 16m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *unread, eval_time: 21m, exp_samples: []}

  - name: one barrier is lifted after a while, and another never
    interval: 1m
    input_series:
      - series: fencegate_barriers{job="a", state="lifting"}
        values: 0 1x2 0x5 1x9
      - series: fencegate_barriers{job="a", state="blocked"}
        values: 1x19
    promql_expr_test:
      - expr: &lifting count by (job) (ALERTS{alertname="FencegateBarrierNotLifted", alertstate="firing"})
        eval_time: 8m
        exp_samples: []
      - {expr: *lifting, eval_time: 12m, exp_samples: []}
      - {expr: *lifting, eval_time: 16m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: an isolated machine's BMC stays dead, and at last returns
    interval: 1m
    input_series:
      - series: fencegate_holds_isolating{job="a"}
        values: 0 1x39 0x5
      - series: fencegate_barriers{job="a", state="blocked"}
        values: 0 1x45
    promql_expr_test:
      - expr: &isolated count by (job) (ALERTS{alertname="FencegateIsolatedNotOff", alertstate="firing"})
        eval_time: 29m
        exp_samples: []
      - {expr: *isolated, eval_time: 33m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *isolated, eval_time: 43m, exp_samples: []}

  - name: a budget fills
    interval: 1m
    input_series:
      - series: fencegate_budget_usage_ratio{job="a"}
        values: 0.9x19 1x20
    promql_expr_test:
      - expr: &firing10 count by (job) (ALERTS{alertname="FencegateBudgetSpent", alertstate="firing"})
        eval_time: 19m
        exp_samples: []
      - {expr: *firing10, eval_time: 30m, exp_samples: []}
      - {expr: *firing10, eval_time: 36m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a bad file is saved, and then mended
    interval: 1m
    input_series:
      - series: fencegate_config_last_reload_successful{job="a"}
        values: 1x9 0x9 1x4
    promql_expr_test:
      - expr: &firing11 count by (job) (ALERTS{alertname="FencegateReloadFailed", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - {expr: *firing11, eval_time: 16m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing11, eval_time: 21m, exp_samples: []}

  - name: the gateway's certificate comes within 14 days of its end, and is renewed
    interval: 1m
    input_series:
      - series: fencegate_certificate_expiry_timestamp_seconds{job="a", certificate="server"}
        values: 1210800x39 9000000x4
    promql_expr_test:
      - expr: &firing12 count by (job) (ALERTS{alertname="FencegateGatewayCertificateExpiring", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - {expr: *firing12, eval_time: 38m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing12, eval_time: 41m, exp_samples: []}

  - name: another controller takes over, and later both stand by
    interval: 1m
    input_series:
      - series: fencegate_controller_leader{job="a", instance="1"}
        values: 1x4 0x15
      - series: fencegate_controller_leader{job="a", instance="2"}
        values: 0x5 1x4 0x9
    promql_expr_test:
      - expr: &firing13 count by (job) (ALERTS{alertname="FencegateControllerNoLeader", alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - {expr: *firing13, eval_time: 10m, exp_samples: []}
      - {expr: *firing13, eval_time: 14m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: the controllers vanish
    interval: 1m
    input_series:
      - series: fencegate_controller_leader{job="a"}
        values: 1x4 stale
    promql_expr_test:
      - expr: &firing14 count by (job) (ALERTS{alertname="FencegateControllerNoLeader", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing14, eval_time: 8m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing14, eval_time: 70m, exp_samples: [{labels: '{}', value: 1}]}

  - name: a recovery is blocked for changing reasons
    interval: 1m
    input_series:
      - series: fencegate_controller_blocked_incidents{job="a", reason="NotBack"}
        values: 1x12
      - series: fencegate_controller_blocked_incidents{job="a", reason="NoAnswerYet"}
        values: 0x4 1 0 1 0x4
      - series: fencegate_controller_blocked_incidents{job="a", reason="DeviceUnreachable"}
        values: 0x4 0 1 0 1 0x3
    promql_expr_test:
      - expr: &firing15 count by (job) (ALERTS{alertname="FencegateRecoveryBlocked", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing15, eval_time: 8m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing15, eval_time: 10m, exp_samples: []}

  - name: a maintenance pages nobody, warns if it lasts, and hides no other block
    interval: 1m
    input_series:
      - series: fencegate_controller_blocked_incidents{job="a", reason="InMaintenance"}
        values: 1x29 0x4
      - series: fencegate_controller_blocked_incidents{job="a", reason="Quorum"}
        values: 0x19 1x4 0x9
    promql_expr_test:
      - expr: &severity count by (alertname, severity) (ALERTS{job="a", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *severity
        eval_time: 16m
        exp_samples:
          - &waits {labels: '{alertname="FencegateRecoveryAwaitsMaintenance", severity="warning"}', value: 1}
      - expr: *severity
        eval_time: 23m
        exp_samples:
          - *waits
          - {labels: '{alertname="FencegateRecoveryBlocked", severity="critical"}', value: 1}
      - {expr: *severity, eval_time: 31m, exp_samples: []}

  - name: an incident stays halted under a new leader
    interval: 1m
    input_series:
      - series: fencegate_controller_blocked_incidents{job="a", reason="WrongMachine"}
        values: 0x4 1x60
    promql_expr_test:
      - expr: &firing16 count by (job) (ALERTS{alertname="FencegateWrongMachine", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing16, eval_time: 60m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a halted incident is deleted between two scrapes
    interval: 1m
    input_series:
      - series: fencegate_controller_incidents_total{job="a", outcome="wrong_machine"}
        values: 0x4 1x30
    promql_expr_test:
      - expr: &firing17 count by (job) (ALERTS{alertname="FencegateWrongMachine", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing17, eval_time: 5m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing17, eval_time: 25m, exp_samples: []}

  - name: a storm passes, and another lasts
    interval: 1m
    input_series:
      - series: fencegate_controller_storm{job="a"}
        values: 0 1 0 0 1x4
    promql_expr_test:
      - expr: &firing18 count by (job) (ALERTS{alertname="FencegateStorm", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - {expr: *firing18, eval_time: 6m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: a volume does not detach
    interval: 1m
    input_series:
      - series: fencegate_controller_incidents_total{job="a", outcome="drain_timeout"}
        values: 0x4 1x70
      - series: fencegate_controller_incidents_total{job="a", outcome="evicted"}
        values: 0+1x75
    promql_expr_test:
      - expr: &firing19 count by (job) (ALERTS{alertname="FencegateDrainTimeout", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing19, eval_time: 5m, exp_samples: [{labels: '{job="a"}', value: 1}]}
      - {expr: *firing19, eval_time: 70m, exp_samples: []}

  - name: a machine does not boot
    interval: 1m
    input_series:
      - series: fencegate_controller_blocked_incidents{job="a", reason="NotBack"}
        values: 0x4 1x4
      - series: fencegate_controller_blocked_incidents{job="a", reason="Storm"}
        values: 1x9
    promql_expr_test:
      - expr: &firing20 count by (job) (ALERTS{alertname="FencegateNodeNotBack", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - {expr: *firing20, eval_time: 5m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: the gateway restarts, and later a node has no target
    interval: 1m
    input_series:
      - series: fencegate_controller_unfenceable_nodes{job="a", reason="GatewayUnreachable"}
        values: 9x2 0x30
      - series: fencegate_controller_unfenceable_nodes{job="a", reason="UnknownTarget"}
        values: 0x9 1x20
    promql_expr_test:
      - expr: &firing21 count by (job) (ALERTS{alertname="FencegateNodeUnfenceable", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - {expr: *firing21, eval_time: 20m, exp_samples: []}
      - {expr: *firing21, eval_time: 26m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: the controller's certificate comes within 14 days of its end
    interval: 1m
    input_series:
      - series: fencegate_controller_certificate_expiry_timestamp_seconds{job="a", certificate="client"}
        values: 1210800x40
    promql_expr_test:
      - expr: &firing22 count by (job) (ALERTS{alertname="FencegateControllerCertificateExpiring", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - {expr: *firing22, eval_time: 38m, exp_samples: [{labels: '{job="a"}', value: 1}]}

  - name: each trouble names its target, once, and ends with its series
    interval: 1m
    input_series:
      - {series: 'fencegate_target_trouble{job="a", target="m0", trouble="breach"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m1", trouble="off"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m2", trouble="unfit"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m3", trouble="hold_old"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m4", trouble="hold_orphaned"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m5", trouble="hold_blind"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m6", trouble="barrier_breach"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m7", trouble="barrier_open"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m8", trouble="barrier_blind"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m9", trouble="barrier_lifting"}', values: 1x39 stale}
      - {series: 'fencegate_target_trouble{job="a", target="m10", trouble="not_off"}', values: 1x39 stale}
      - {series: 'fencegate_targets_unfit{job="a"}', values: 1x39 0x70}
      - {series: 'fencegate_events_total{job="a", kind="breach"}', values: 0 1x109}
    promql_expr_test:
      - expr: &targets count by (alertname, target) (ALERTS{job="a", alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="FencegateBreach", target="m0"}', value: 1}
          - {labels: '{alertname="FencegateMachineSwitchedOff", target="m1"}', value: 1}
          - {labels: '{alertname="FencegateTargetUnfit", target="m2"}', value: 1}
          - {labels: '{alertname="FencegateHoldOld", target="m3"}', value: 1}
          - {labels: '{alertname="FencegateHoldOrphaned", target="m4"}', value: 1}
          - {labels: '{alertname="FencegateHoldBlind", target="m5"}', value: 1}
          - {labels: '{alertname="FencegateBarrierBreach", target="m6"}', value: 1}
          - {labels: '{alertname="FencegateBarrierNotBlocked", target="m7"}', value: 1}
          - {labels: '{alertname="FencegateBarrierBlind", target="m8"}', value: 1}
          - {labels: '{alertname="FencegateBarrierNotLifted", target="m9"}', value: 1}
          - {labels: '{alertname="FencegateIsolatedNotOff", target="m10"}', value: 1}
      - {expr: 'ALERTS{job="a", target=""}', eval_time: 10m, exp_samples: []}
      - {expr: *targets, eval_time: 105m, exp_samples: []}

  - name: each trouble names its node, once, and ends with its series
    interval: 1m
    input_series:
      - {series: 'fencegate_controller_node_trouble{job="a", node="m0", trouble="blocked"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m1", trouble="maintenance"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m2", trouble="wrong_machine"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m3", trouble="drain_timeout"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m4", trouble="off"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m5", trouble="isolated"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m6", trouble="left_off"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m7", trouble="not_back"}', values: 1x39 stale}
      - {series: 'fencegate_controller_node_trouble{job="a", node="m8", trouble="unfenceable"}', values: 1x39 stale}
      - {series: 'fencegate_controller_blocked_incidents{job="a", reason="Quorum"}', values: 1x39 0x70}
      - {series: 'fencegate_controller_incidents_total{job="a", outcome="drain_timeout"}', values: 0 1x109}
    promql_expr_test:
      - expr: &nodes count by (alertname, node) (ALERTS{job="a", alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="FencegateRecoveryBlocked", node="m0"}', value: 1}
          - {labels: '{alertname="FencegateRecoveryAwaitsMaintenance", node="m1"}', value: 1}
          - {labels: '{alertname="FencegateWrongMachine", node="m2"}', value: 1}
          - {labels: '{alertname="FencegateDrainTimeout", node="m3"}', value: 1}
          - {labels: '{alertname="FencegateNodeFenced", node="m4"}', value: 1}
          - {labels: '{alertname="FencegateNodeFenced", node="m5"}', value: 1}
          - {labels: '{alertname="FencegateNodeLeftOff", node="m6"}', value: 1}
          - {labels: '{alertname="FencegateNodeNotBack", node="m7"}', value: 1}
          - {labels: '{alertname="FencegateNodeUnfenceable", node="m8"}', value: 1}
      - {expr: 'ALERTS{job="a", node=""}', eval_time: 10m, exp_samples: []}
      - {expr: *nodes, eval_time: 105m, exp_samples: []}

  - name: a fence that the controller tells of is not told twice, and its machine stays off
    interval: 1m
    input_series:
      - {series: 'fencegate_target_trouble{job="g", target="w1", trouble="off"}', values: 1x15 stale}
      - {series: 'fencegate_controller_node_trouble{job="c", node="w1", trouble="off"}', values: _ 1x14 stale}
      - {series: 'fencegate_controller_node_trouble{job="c", node="w1", trouble="left_off"}', values: _ 1x30}
      - {series: 'fencegate_controller_node_trouble{job="c", node="w2", trouble="left_off"}', values: 1x3 stale}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{job!="", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="FencegateNodeFenced", node="w1"}', value: 1}]
    alert_rule_test:
      - alertname: FencegateNodeLeftOff
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: c, node: w1, severity: warning}
            exp_annotations:
              summary: w1 is left off after its fence. `fencegate on w1` starts it, if its target has that name.
              runbook: docs/runbook.md#fencegatenodeleftoff

  - name: a summary has the name, or reads well without
    interval: 1m
    input_series:
      - {series: 'fencegate_target_trouble{job="new", target="w1", trouble="breach"}', values: 1x5}
      - {series: 'fencegate_holds{job="new", state="breached"}', values: 1x5}
      - {series: 'fencegate_holds{job="old", state="breached"}', values: 1x5}
    alert_rule_test:
      - alertname: FencegateBreach
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: new, target: w1, severity: critical}
            exp_annotations: {summary: w1 came on while it was held off., runbook: docs/runbook.md#fencegatebreach}
          - exp_labels: {job: old, severity: critical}
            exp_annotations: {summary: A machine came on while it was held off., runbook: docs/runbook.md#fencegatebreach}

  - name: a receiver restarts, one stays away, one refuses a message, and a file is wrong
    interval: 1m
    input_series:
      - {series: 'fencegate_notification_receivers_failing{job="restarts"}', values: 1x5 0x20}
      - {series: 'fencegate_notification_receivers_failing{job="away"}', values: 1x25}
      - {series: 'fencegate_controller_notifications_dropped_total{job="refuses"}', values: 0 1x25}
      - {series: 'fencegate_controller_config_last_reload_successful{job="wrong"}', values: 0x25}
    promql_expr_test:
      - expr: &undelivered count by (alertname, job) (ALERTS{job!="", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: *undelivered
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FencegateGatewayNotificationsFailing", job="away"}', value: 1}
          - {labels: '{alertname="FencegateControllerNotificationsFailing", job="refuses"}', value: 1}
          - {labels: '{alertname="FencegateControllerNotificationsFailing", job="wrong"}', value: 1}
