# A Prometheus rule file. For the Prometheus Operator, `groups` is the spec of a PrometheusRule.
groups:
  - name: tenon
    rules:
      - alert: TenonHasNoLeader
        expr: absent(tenon_leader == 1) unless on () tenon_standby{reason!="not_ready"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of cluster-state holds the Lease, so Tenon launches and removes nothing
          description: Look at the Lease's holder and the log of cluster-state.
      - alert: TenonStandsBy
        expr: max by (reason) (tenon_standby{reason!="shadow"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tenon has found Karpenter, and only reports ({{ $labels.reason }})
          description: The log of cluster-state says what it found, and what would let it lead.
      - alert: TenonCannotWatch
        expr: karpenter_cluster_state_unsynced_time_seconds > 120
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has had a broken watch for {{ $value | humanizeDuration }}"
          description: No work is handed out meanwhile. Its log names the kind and the API server's answer.
      - alert: TenonIsNotPlanning
        expr: >-
          karpenter_scheduler_queue_depth > 0
          and on (instance) increase(karpenter_pods_scheduling_decision_duration_seconds_count[2m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} pending pods are in no plan"
          description: No scheduler is taking work. Check that one runs and can reach cluster-state.
      - alert: TenonOrphanBrake
        expr: tenon_orphan_brake == 1 and on (instance) tenon_leader == 1
        labels: {severity: critical}
        annotations:
          summary: So many machines of provider {{ $labels.provider }} look orphaned that none is collected
          description: Either etcd was restored, or two clusters share a name.
      - alert: TenonProviderIsFailing
        expr: >-
          sum by (provider, method) (rate(karpenter_cloudprovider_errors_total{error!="InsufficientCapacityError"}[10m]))
          / sum by (provider, method) (rate(karpenter_cloudprovider_duration_seconds_count[10m])) > 0.5
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Most {{ $labels.method }} calls to provider {{ $labels.provider }} fail
          description: The log of cluster-state has the cloud's own words.
      - alert: TenonPodsGetNoNode
        expr: karpenter_scheduler_unschedulable_pods_count > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No pool can run {{ $value }} pending pods
          description: Each pod's FailedScheduling event says why.
      - alert: TenonPodsWaitForTheirNode
        expr: tenon_planned_pod_longest_wait_seconds > 1200
        labels: {severity: warning}
        annotations:
          summary: A pod was planned for {{ $value | humanizeDuration }} ago and is still not bound
          description: Its nodes fail to start, or kube-scheduler refuses them. See the pod's events.
      - alert: TenonPoolIsNotReady
        expr: tenon_nodepool_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.nodepool }} is not Ready, and launches nothing
          description: Its conditions, and those of its node class, say why.
      - alert: TenonPoolKeepsFailing
        expr: avg_over_time(tenon_nodepool_backing_off[30m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The machines of pool {{ $labels.nodepool }} keep failing to launch or to join
          description: Its NodeRegistrationHealthy condition has the last failure.
      - alert: TenonPurchasesAreBraked
        expr: avg_over_time(tenon_purchase_brakes[15m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Machines were bought that served no pod, so Tenon buys more slowly
          description: The pool's PurchaseBrake events name the workload and the machine.
      - alert: TenonPoolIsNearItsLimit
        expr: karpenter_nodepools_usage / (karpenter_nodepools_limit > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.nodepool }} has used {{ $value | humanizePercentage }} of its limit on {{ $labels.resource_type }}
          description: Replacements count against the limit too, so consolidation and drift may stop before launches do.
      - alert: TenonNodeIsStuckTerminating
        expr: tenon_nodeclaim_longest_phase_seconds{phase="terminating"} > 3600
        labels: {severity: warning}
        annotations:
          summary: A node of pool {{ $labels.nodepool }} has been terminating for {{ $value | humanizeDuration }}
          description: Its NodeClaim's conditions name the pod or volume that holds it.
      - alert: TenonDriftIsBlocked
        expr: >-
          tenon_blocked_disruptions{reason="drifted"} > 0
          unless on () increase(karpenter_nodeclaims_disrupted_total{reason="drifted"}[1h]) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} drifted nodes are held back, and none has been replaced for a day"
          description: Each NodeClaim's DisruptionBlocked event says why.
      - alert: TenonMovesAreRolledBack
        expr: sum(increase(karpenter_voluntary_disruption_queue_failures_total{reason!="empty"}[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | printf "%.0f" }} disruptions were rolled back in the last hour'
          description: The DisruptionRolledBack events say why.
      - alert: TenonCannotReadAnObject
        expr: tenon_unreadable_objects > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects cannot be read, so the nodes that they could bear on are not disrupted"
          description: The log of cluster-state names each object and field.
      - alert: TenonShadowIsStale
        expr: time() - tenon_shadow_report_timestamp_seconds > 900
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Shadow mode has made no report for a quarter of an hour
          description: Check that a scheduler runs and can reach cluster-state.
