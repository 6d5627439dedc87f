# promtool test rules deploy/alerts.test.yml
# In each test the instance a has the trouble, and b has not. An entry without exp_alerts expects none.
rule_files: [alerts.yml]

tests:
  - name: a mismatch raises one alert, which stays
    interval: 1m
    input_series:
      - series: 'fasttok_mismatches_total{instance="a"}'
        values: 0x9 1x110
      - series: 'fasttok_native{instance="a"}'
        values: 1x9 0x110
      - series: 'fasttok_patch_on{instance="a",patch="id-check"}'
        values: 1x9 0x110
      - series: 'fasttok_requests_total{instance="a",kind="chat",way="stock"}'
        values: 0+10x120
      - series: 'fasttok_verified_total{instance="a"}'
        values: 5x120
      - series: 'fasttok_mismatches_total{instance="b"}'
        values: 0x120
    alert_rule_test:
      - eval_time: 5m
        alertname: FasttokMismatch
      - eval_time: 2h
        alertname: FasttokMismatch
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a made ids that differ from stock's, and has fallen back to stock
      - eval_time: 2h
        alertname: FasttokNotNative
      - eval_time: 2h
        alertname: FasttokPatchOff
      - eval_time: 2h
        alertname: FasttokSlowWay
      - eval_time: 2h
        alertname: FasttokNothingVerified

  - name: a model on stock, and a patch that is off
    interval: 1m
    input_series:
      - series: 'fasttok_mismatches_total{instance="a"}'
        values: 0x10
      - series: 'fasttok_native{instance="a"}'
        values: 0x10
      - series: 'fasttok_patch_on{instance="a",patch="id-check"}'
        values: 0x10
      - series: 'fasttok_native{instance="b"}'
        values: 1x10
      - series: 'fasttok_patch_on{instance="b",patch="id-check"}'
        values: 1x10
    alert_rule_test:
      - eval_time: 10m
        alertname: FasttokNotNative
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The core does not serve the model on a
      - eval_time: 10m
        alertname: FasttokPatchOff
        exp_alerts:
          - exp_labels: {severity: info, instance: a, patch: id-check}
            exp_annotations:
              summary: The patch id-check is off on a

  - name: requests on the slow ways, and none verified
    interval: 1m
    input_series:
      - series: 'fasttok_native{instance="a"}'
        values: 1x90
      - series: 'fasttok_requests_total{instance="a",kind="chat",way="native"}'
        values: 0+80x90
      - series: 'fasttok_requests_total{instance="a",kind="chat",way="jinja"}'
        values: 0+20x90
      - series: 'fasttok_requests_total{instance="a",kind="completion",way="ids"}'
        values: 0+900x90
      - series: 'fasttok_verified_total{instance="a"}'
        values: 4x90
      - series: 'fasttok_native{instance="b"}'
        values: 1x90
      - series: 'fasttok_requests_total{instance="b",kind="chat",way="native"}'
        values: 0+95x90
      - series: 'fasttok_requests_total{instance="b",kind="chat",way="stock"}'
        values: 0+5x90
      - series: 'fasttok_verified_total{instance="b"}'
        values: 0+1x90
    alert_rule_test:
      - eval_time: 90m
        alertname: FasttokSlowWay
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Over a tenth of the requests on a go to Jinja or the stock tokenizer
      - eval_time: 90m
        alertname: FasttokNothingVerified
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has served for an hour without verifying a request

  - name: an idle server
    interval: 1m
    input_series:
      - series: 'fasttok_native{instance="a"}'
        values: 1x90
      - series: 'fasttok_requests_total{instance="a",kind="chat",way="stock"}'
        values: 7x90
      - series: 'fasttok_verified_total{instance="a"}'
        values: 4x90
    alert_rule_test:
      - eval_time: 90m
        alertname: FasttokSlowWay
      - eval_time: 90m
        alertname: FasttokNothingVerified

  - name: slow preparation, and a pool without actors
    interval: 1m
    input_series:
      - series: 'fasttok_prepare_seconds_bucket{instance="a",kind="chat",le="0.1"}'
        values: 0+90x40
      - series: 'fasttok_prepare_seconds_bucket{instance="a",kind="chat",le="0.25"}'
        values: 0+100x40
      - series: 'fasttok_prepare_seconds_bucket{instance="a",kind="chat",le="+Inf"}'
        values: 0+100x40
      - series: 'fasttok_prepare_seconds_bucket{instance="b",kind="chat",le="0.1"}'
        values: 0+100x40
      - series: 'fasttok_prepare_seconds_bucket{instance="b",kind="chat",le="0.25"}'
        values: 0+100x40
      - series: 'fasttok_prepare_seconds_bucket{instance="b",kind="chat",le="+Inf"}'
        values: 0+100x40
      - series: 'fasttok_ray_fallbacks_total{instance="a",reason="no actor is ready"}'
        values: 0+1x40
      - series: 'fasttok_ray_fallbacks_total{instance="b",reason="the request failed"}'
        values: 0+1x40
    alert_rule_test:
      - eval_time: 40m
        alertname: FasttokSlowPreparation
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: One request in a hundred takes over 100 ms to prepare on a
      - eval_time: 40m
        alertname: FasttokPoolUnavailable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a prepares large requests itself, though it has a serving pool
