# For `promtool test rules`. Job a has a straggler, b waits for data and c has stopped. Ten steps of
# 6 s a minute.
rule_files: [../../tools/deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'profbpf_steps_total{job_id="a",rank="0",phase="train"}', values: 0+10x30 }
      - { series: 'profbpf_steps_total{job_id="a",rank="1",phase="train"}', values: 0+10x30 }
      - { series: 'profbpf_steps_total{job_id="b",rank="0",phase="train"}', values: 0+10x30 }
      - { series: 'profbpf_step_duration_seconds_sum{job_id="a",rank="0",phase="train"}', values: 0+60x30 }
      - { series: 'profbpf_step_duration_seconds_sum{job_id="a",rank="1",phase="train"}', values: 0+60x30 }
      - { series: 'profbpf_step_duration_seconds_sum{job_id="b",rank="0",phase="train"}', values: 0+60x30 }
      - { series: 'profbpf_backward_seconds_total{job_id="a",rank="0",phase="train"}', values: 0+50x30 }
      - { series: 'profbpf_backward_seconds_total{job_id="a",rank="1",phase="train"}', values: 0+20x30 }
      - { series: 'profbpf_backward_seconds_total{job_id="b",rank="0",phase="train"}', values: 0+5x30 }
      - { series: 'profbpf_data_wait_seconds_total{job_id="a",rank="0",phase="train"}', values: 0+1x30 }
      - { series: 'profbpf_data_wait_seconds_total{job_id="b",rank="0",phase="train"}', values: 0+30x30 }
      - { series: 'profbpf_seconds_since_last_step{job_id="a",rank="0"}', values: 3+0x30 }
      - { series: 'profbpf_seconds_since_last_step{job_id="c",rank="0"}', values: 0+60x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: TrainerStraggling
        exp_alerts:
          - exp_labels: { job_id: a, rank: "1", phase: train, severity: warning }
            exp_annotations: { summary: Rank 1 of job a keeps the others waiting for 25% of each step. }
      - eval_time: 20m
        alertname: TrainerInputBound
        exp_alerts:
          - exp_labels: { job_id: b, rank: "0", phase: train, severity: warning }
            exp_annotations: { summary: Rank 0 of job b waits for data for 50% of each step. }
      - eval_time: 20m
        alertname: TrainerStalled
        exp_alerts:
          - exp_labels: { job_id: c, rank: "0", severity: critical }
            exp_annotations: { summary: Rank 0 of job c has made no step for 20m 0s. }
