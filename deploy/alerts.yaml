# Prometheus rules. Every API process reports the whole backlog, so take the max, never the sum.
groups:
  - name: hookrunner
    rules:
      # For scaling. It is 0 while all that waits is new, or paused.
      - record: hookrunner:runs_waiting
        expr: >-
          sum(max by (status) (hookrunner_backlog{status=~"queued|unread"}))
          * (max(hookrunner_oldest_waiting_age_seconds) > bool 5)

      - alert: HookrunnerApiDown
        expr: absent(hookrunner_backlog)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API process answers, so webhooks are not being taken.
          description: Read the service's log, and check that NATS is up.

      - alert: HookrunnerPartitionsUnheld
        expr: (sum(hookrunner_partitions) or vector(0)) < 16 # the `partitions` setting
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Workers hold only {{ $value }} partitions, so some tenants' events do not run.
          description: Check that a worker is up, and that its /readyz answers.

      - alert: HookrunnerDeliveriesFailing
        expr: >-
          sum(rate(hookrunner_deliveries_total{code=~"5.."}[5m]))
          / sum(rate(hookrunner_deliveries_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of webhooks could not be stored."
          description: NATS cannot be reached, or the store is full. Not every sender tries again.

      - alert: HookrunnerStoreNearlyFull
        expr: max(hookrunner_store_used_ratio) > 0.9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The store is {{ $value | humanizePercentage }} full, and refuses events at 100%.
          description: >-
            Unfinished runs keep retention from freeing room. Find them with `hookrunner tenant
            list` and `hookrunner runs --status queued`, or raise `store_size`.

      - alert: HookrunnerTrouble
        expr: max by (kind) (hookrunner_trouble) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A process has trouble with the {{ $labels.kind }}.
          description: Its log and the console say what is wrong, and what to do.

      - alert: HookrunnerQuotaFilling
        expr: max(hookrunner_quota_waiting_ratio) > 0.7
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Waiting events take {{ $value | humanizePercentage }} of a tenant's quota.
          description: >-
            At 100% its webhooks get 429. The log names the tenant. Look for a paused installation
            or a run that holds its order key, or raise `tenant_quota`.

      - alert: HookrunnerRunsWaiting
        expr: max(hookrunner_oldest_waiting_age_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The oldest queued run has waited {{ $value | humanizeDuration }}.
          description: See "Why is this tenant slow?" in docs/on-call.md.

      - alert: HookrunnerInternalErrors
        expr: sum(rate(hookrunner_attempts_total{kind="internal"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Attempts keep failing for reasons that are not the handlers' own.
          description: Look for workers that restart or run out of memory, and for NATS outages.

      - alert: HookrunnerRunsFailing
        expr: >-
          sum(rate(hookrunner_attempts_total{status="failed"}[15m]))
          / sum(rate(hookrunner_attempts_total{status=~"completed|failed"}[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of runs end as failed."
          description: The console's overview groups them by cause, and can replay them.

      - alert: HookrunnerApprovalsWaiting
        expr: max(hookrunner_backlog{status="awaiting_approval"}) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} runs await approval, and fail if it expires."
          description: Decide them in the console, or with `hookrunner approval list`.
