# Alert rules for Prometheus. The thresholds suit a wide-area network; lower them for a fabric.
groups:
  - name: falcon-paths
    rules:
      - alert: FalconPathDown
        expr: falcon_path_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.destination }} does not answer probes
          description: "`falcon trace` from the monitor's host says why."

      - alert: FalconProbeLoss
        expr: |
          sum without (reason) (rate(falcon_path_probes_total{reason="lost"}[5m]))
            / sum without (reason) (rate(falcon_path_probes_total[5m])) > 0.02
          and falcon_path_up == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Probes to {{ $labels.destination }} are being lost
          description: >-
            More than 2% get no answer. `falcon doctor` on the routers checks their priority.

      - alert: FalconPathFlapping
        expr: increase(falcon_path_changes_total[15m]) > 5
        labels:
          severity: warning
        annotations:
          summary: The path to {{ $labels.destination }} keeps changing
          description: It has changed more than five times in 15 minutes.

      - alert: FalconStandingQueue
        expr: |
          histogram_quantile(0.9,
            sum by (node, interface, dscp, le) (rate(falcon_hop_queue_delay_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Queuing at {{ $labels.node }} {{ $labels.interface }}, DSCP {{ $labels.dscp }}
          description: More than a tenth of its readings are above 10 ms.

      - alert: FalconQueueDropping
        expr: max by (node, interface, dscp) (avg_over_time(falcon_hop_drops_per_second[5m])) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Drops at {{ $labels.node }} {{ $labels.interface }}, DSCP {{ $labels.dscp }}
          description: It drops more than 10 packets a second, however short it is.

      - alert: FalconUnexplainedDelay
        expr: quantile_over_time(0.9, falcon_path_unexplained_delay_seconds[5m]) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Traffic to {{ $labels.destination }} waits in a queue that no node reads
          description: More than 10 ms, for over a tenth of the time. `falcon trace` names the stretch.

      - alert: FalconPathInDoubt
        expr: falcon_path_up == 1 unless last_over_time(falcon_path_explained[5m])
        for: 10m
        labels:
          severity: info
        annotations:
          summary: The readings of the path to {{ $labels.destination }} cannot be confirmed
          description: Check probes are lost, or a queue may stand unseen. `falcon trace` says which.

      - alert: FalconQueueThrottled
        expr: |
          sum by (node, interface, dscp) (rate(falcon_hop_throttled_total[5m]))
            / sum by (node, interface, dscp) (rate(falcon_hop_queue_delay_seconds_count[5m])) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Backpressure holds up {{ $labels.node }} {{ $labels.interface }}
          description: The cause is further along the path; `falcon trace` names the root.

  - name: falcon-daemons
    rules:
      - alert: FalconDaemonDown
        expr: up{job=~"falcon.*"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The daemon at {{ $labels.instance }} cannot be scraped
          description: It has ended, or runs without --metrics.

      - alert: FalconReloadRefused
        expr: falcon_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} runs with its earlier settings
          description: Its log names the fault in the new ones.

      - alert: FalconInterfaceAbsent
        expr: falcon_node_interface_present == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has no interface {{ $labels.interface }}
          description: >-
            If it has been renamed, it is neither served nor guarded. Run `falcon doctor` there.

      - alert: FalconQueueUnread
        expr: falcon_node_interface_problems > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.instance }} cannot read a queue of {{ $labels.interface }}
          description: Its log names the class and the fix.

      - alert: FalconNodeFaults
        expr: |
          rate(falcon_node_packets_total{reason!~"recorded|returned|unrecorded|copy_discarded|diverted|outside|withheld|quote_withheld"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} counts probes or answers as {{ $labels.reason }}
          description: They are dropped, demoted or left without a reading.

      - alert: FalconBoundaryDrops
        expr: rate(falcon_node_boundary_packets_total{reason!="remarked"}[5m]) > 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: >-
            {{ $labels.instance }} drops packets at the boundary as {{ $labels.reason }}
          description: >-
            Somebody probes across it, or a route to a locator leads out of the domain.

      - alert: FalconResponderRefusing
        expr: rate(falcon_responder_packets_total{reason!~"answered|not_for_us"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} leaves probes unanswered as {{ $labels.reason }}
          description: Compare its --allow and --rate with what the sources send.

      - alert: FalconSealsFail
        expr: |
          rate(falcon_monitor_rejected_answers_total{reason=~"unsealed|unknown_key|bad_seal"}[5m]) > 0
          or rate(falcon_manager_rejected_answers_total{reason=~"unsealed|unknown_key|bad_seal"}[5m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} rejects answers as {{ $labels.reason }}
          description: The keys differ, or something on the way changes the answers.

      - alert: FalconOverruns
        expr: |
          rate(falcon_responder_overruns_total[5m]) > 0
          or rate(falcon_monitor_overruns_total[5m]) > 0
          or rate(falcon_manager_overruns_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} cannot keep up with its packets
          description: It lacks CPU time, or CAP_NET_ADMIN to size its buffers.

      - alert: FalconMonitorBehind
        expr: |
          rate(falcon_monitor_skipped_probes_total[5m])
            / on (job, instance) sum by (job, instance) (rate(falcon_path_probes_total[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has no time to send all its probes
          description: Give it more CPU time, or raise its --interval.

      - alert: FalconHopsUnlisted
        expr: |
          rate(falcon_monitor_unlisted_readings_total[5m]) > 0
          and falcon_monitor_hops_limit > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has no room for some hops
          description: Raise its --max-hops, or lower its --forget-after.
