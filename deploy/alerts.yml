# Prometheus alert rules for a vLLM server in fasttok mode. docs/production.md says what to do about each.
groups:
  - name: fasttok
    rules:
      - alert: FasttokMismatch
        # No rate: the server stays on stock until it is restarted, and so should the alert.
        expr: fasttok_mismatches_total > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} made ids that differ from stock's, and has fallen back to stock"

      - alert: FasttokNotNative
        expr: fasttok_native == 0 unless fasttok_mismatches_total > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The core does not serve the model on {{ $labels.instance }}"

      - alert: FasttokPatchOff
        expr: fasttok_patch_on == 0 unless ignoring (patch) fasttok_mismatches_total > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "The patch {{ $labels.patch }} is off on {{ $labels.instance }}"

      - alert: FasttokSlowWay
        expr: |
          sum without (kind, way) (rate(fasttok_requests_total{way=~"jinja|stock"}[15m]))
            / sum without (kind, way) (rate(fasttok_requests_total{way!="ids"}[15m])) > 0.1
          and fasttok_native == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over a tenth of the requests on {{ $labels.instance }} go to Jinja or the stock tokenizer"

      - alert: FasttokNothingVerified
        # At the default share, the costliest check is followed by a pause of 33 minutes.
        expr: |
          increase(fasttok_verified_total[1h]) == 0
          and sum without (kind, way) (increase(fasttok_requests_total{way!="ids"}[1h])) > 100
          and fasttok_native == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has served for an hour without verifying a request"

      - alert: FasttokSlowPreparation
        expr: histogram_quantile(0.99, sum without (kind) (rate(fasttok_prepare_seconds_bucket[15m]))) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "One request in a hundred takes over 100 ms to prepare on {{ $labels.instance }}"

      - alert: FasttokPoolUnavailable
        # A request that fails in an actor fails in the server too, and is the client's matter.
        expr: sum without (reason) (rate(fasttok_ray_fallbacks_total{reason!="the request failed"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} prepares large requests itself, though it has a serving pool"
