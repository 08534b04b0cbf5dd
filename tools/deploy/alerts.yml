# Prometheus rules for `profbpf serve`. Scrape it with `honor_labels: true`, so that `pod` and
# `container` stay the trainer's.
groups:
  - name: profbpf
    rules:
      - record: profbpf:step_seconds:mean5m
        expr: |
          rate(profbpf_step_duration_seconds_sum{phase="train"}[5m])
          / (rate(profbpf_steps_total{phase="train"}[5m]) > 0)

      # All ranks' steps take equally long. The others spend the difference in backward, waiting.
      - record: profbpf:outside_backward_seconds:mean5m
        expr: |
          profbpf:step_seconds:mean5m
          - rate(profbpf_backward_seconds_total[5m]) / rate(profbpf_steps_total[5m])

      - record: profbpf:data_wait:ratio5m
        expr: |
          rate(profbpf_data_wait_seconds_total{phase="train"}[5m])
          / (rate(profbpf_step_duration_seconds_sum[5m]) > 0)

      - alert: TrainerStraggling
        expr: |
          (
            profbpf:outside_backward_seconds:mean5m{job_id!="local"}
            - on (user, job_id) group_left
            quantile by (user, job_id) (0.5, profbpf:outside_backward_seconds:mean5m)
          ) / profbpf:step_seconds:mean5m > 0.15
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of job {{ $labels.job_id }} keeps the others waiting for
            {{ $value | humanizePercentage }} of each step.

      - alert: TrainerStalled
        expr: profbpf_seconds_since_last_step > 900
        labels:
          severity: critical
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of job {{ $labels.job_id }} has made no step for
            {{ $value | humanizeDuration }}.

      - alert: TrainerInputBound
        expr: profbpf:data_wait:ratio5m > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Rank {{ $labels.rank }} of job {{ $labels.job_id }} waits for data for
            {{ $value | humanizePercentage }} of each step.
