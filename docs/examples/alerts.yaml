# Prometheus alert rules, for a job named `idleness` that scrapes /metrics on every replica.
# Each replica gives the whole fleet's gauges, so those take `max`. Counters are a replica's own, and take `sum`.
groups:
  - name: idleness
    rules:
      - alert: IdlenessDown
        expr: absent(up{job="idleness"} == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No replica gives its metrics, so nothing wakes.
          action: Read a replica's log. /metrics also fails while the database is down.

      - alert: IdlenessCannotWrite
        expr: min(idleness_store_writable) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A replica cannot write to the database, so nothing sleeps or wakes through it.
          action: Look for a full disk or a long lock.

      - alert: IdlenessStoreFailing
        expr: sum(increase(idleness_run_failures_total{category="store_unavailable"}[10m])) > 0
        labels: {severity: page}
        annotations:
          summary: Runs have failed because the database did.
          action: Look for a full disk or a long lock.

      - alert: IdlenessWakesFailing
        expr: max(idleness_flagged_workspaces{attention="wake_failing"}) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Workspaces that are wanted and cannot wake: {{ $value }}."
          action: "`idleness status --flagged` lists them, and `idleness why` gives the cause."

      - alert: IdlenessWorkLost
        expr: sum by (trigger) (increase(idleness_losses_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A stop ended work or lost some state, by the trigger {{ $labels.trigger }}."
          action: "`idleness runs --json` has each run's `lost`. Leave out of this rule the triggers that you accept."

      - alert: IdlenessWakesSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(idleness_wake_seconds_bucket[30m]))) > 30
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: One wake in twenty takes over 30 s.
          action: Look at image pulls, scheduling and readiness probes.

      - alert: IdlenessPromptsSlow
        expr: histogram_quantile(0.95, sum by (le, depth) (rate(idleness_prompt_wait_seconds_bucket[30m]))) > 30
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "One prompt in twenty to a {{ $labels.depth }} workspace waits over 30 s for its agent."
          action: If idleness_wake_seconds is low, the time goes into the kit's copy, the agent's start or the session's restoring.

      - alert: IdlenessNeedsAttention
        expr: max by (attention) (idleness_flagged_workspaces{attention!="wake_failing"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Workspaces that are flagged {{ $labels.attention }}: {{ $value }}."
          action: "`idleness status --flagged` lists them, and `idleness why` says what to change."

      - alert: IdlenessPaused
        expr: max(idleness_paused) == 1
        for: 4h
        labels: {severity: ticket}
        annotations:
          summary: Sleeps have been paused for 4 h.
          action: "`idleness resume`, if it was forgotten."
