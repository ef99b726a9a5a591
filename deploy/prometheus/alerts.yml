# The scrape job's name must begin with "aacp-signer". Replicas with the same job and namespace are one
# deployment. Thresholds follow the deployment's own settings where it exports them.
groups:
  - name: aacp-signer-availability
    rules:
      - alert: AacpSigningDown
        expr: |
          max by (job, namespace) (aacp_ready{part="signing"}) == 0
          or max by (job, namespace) (up{job=~"aacp-signer.*"}) == 0
          or absent(up{job=~"aacp-signer.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica can sign.
          runbook_url: docs/runbooks.md#aacpsigningdown
      - alert: AacpKeysUnpublished
        expr: max by (job, namespace) (aacp_ready{part="keys"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica can publish keys.
          runbook_url: docs/runbooks.md#aacpkeysunpublished
      - alert: AacpReplicaDown
        expr: up{job=~"aacp-signer.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook_url: docs/runbooks.md#aacpreplicadown
      - alert: AacpHsmUnavailable
        expr: aacp_hsm_workers == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the {{ $labels.token }} token."
          runbook_url: docs/runbooks.md#aacphsmunavailable
      - alert: AacpHsmFlapping
        # One outage, however long, keeps both halves true for less than the 15 minutes.
        expr: increase(aacp_hsm_worker_restarts_total[5m]) > 2 and max_over_time(aacp_hsm_workers[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing the {{ $labels.token }} token."
          runbook_url: docs/runbooks.md#aacphsmflapping
      - alert: AacpStoreUnavailable
        expr: aacp_healthy{part="store"} == 0 unless ignoring (part) aacp_store_restored == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot commit to the store."
          runbook_url: docs/runbooks.md#aacpstoreunavailable
      - alert: AacpStoreRestored
        expr: max by (job, namespace) (aacp_store_restored) == 1
        labels: {severity: critical}
        annotations:
          summary: The store does not extend the anchor. Nothing is signed until an operator acts.
          runbook_url: docs/runbooks.md#aacpstorerestored
      - alert: AacpPartUnhealthy
        # The store, the tokens and the witnesses have alerts of their own.
        expr: aacp_healthy{part!~"store|.* token|witness .*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a problem with {{ $labels.part }}."
          runbook_url: docs/runbooks.md#aacppartunhealthy

  - name: aacp-signer-calls
    rules:
      - alert: AacpSigningErrors
        expr: |
          sum by (job, namespace) (rate(aacp_refusals_total{code="UNAVAILABLE"}[5m]))
          > 0.01 * sum by (job, namespace) (rate(aacp_evidence_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than one call is answered UNAVAILABLE for every hundred signatures.
          runbook_url: docs/runbooks.md#aacpsigningerrors
      - alert: AacpInternalErrors
        expr: increase(aacp_refusals_total{code="INTERNAL"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} met a fault of its own."
          runbook_url: docs/runbooks.md#aacpinternalerrors
      - alert: AacpOverloaded
        expr: |
          aacp_queue_depth > 0.8 * aacp_queue_capacity
          or sum without (code, reason) (rate(aacp_refusals_total{reason="OVERLOADED"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gets more calls than it can sign."
          runbook_url: docs/runbooks.md#aacpoverloaded
      - alert: AacpSlowSigning
        expr: |
          histogram_quantile(0.99, sum without (method) (
            rate(aacp_call_duration_seconds_bucket{method=~"SignEvidence|BatchSignEvidence"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over a second for one signing call in a hundred."
          runbook_url: docs/runbooks.md#aacpslowsigning
      - alert: AacpCallersRefused
        expr: |
          sum by (job, namespace, reason) (
            increase(aacp_refusals_total{code=~"UNAUTHENTICATED|PERMISSION_DENIED"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "A holder of a client certificate was refused with {{ $labels.reason }}."
          runbook_url: docs/runbooks.md#aacpcallersrefused
      - alert: AacpCertificateExpiring
        # The second half spares short-lived certificates that are renewed on time.
        expr: |
          aacp_certificate_expiry_seconds < 14 * 86400
          and aacp_certificate_expiry_seconds < aacp_certificate_lifetime_seconds / 4
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.certificate }} on {{ $labels.instance }} is about to expire, or has."
          runbook_url: docs/runbooks.md#aacpcertificateexpiring

  - name: aacp-signer-keys
    rules:
      - alert: AacpKeyUnusable
        expr: aacp_key_usable == 0 and ignoring (issuer, token) aacp_hsm_workers{token="evidence"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has its token, but no key to sign for {{ $labels.issuer }}."
          runbook_url: docs/runbooks.md#aacpkeyunusable
      - alert: AacpNoSuccessor
        expr: aacp_successor_usable == 0 and aacp_key_usable == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no key that {{ $labels.issuer }} could switch to."
          runbook_url: docs/runbooks.md#aacpnosuccessor
      - alert: AacpRotationOverdue
        # The manual policy has no next rotation, so there the key's age counts.
        expr: |
          max by (job, namespace, issuer) (
            aacp_next_rotation_seconds < 0
            or (aacp_key_age_seconds > aacp_rotation_period_seconds unless aacp_next_rotation_seconds)
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The key of {{ $labels.issuer }} is past its rotation period."
          runbook_url: docs/runbooks.md#aacprotationoverdue
      - alert: AacpHistoryLags
        expr: min by (job, namespace, issuer) (aacp_history_lags) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A key change of {{ $labels.issuer }} has not reached its signed history."
          runbook_url: docs/runbooks.md#aacphistorylags
      - alert: AacpHistoryExpiring
        # A history is renewed within the first quarter of its life.
        expr: max by (job, namespace, issuer) (aacp_history_expiry_seconds / aacp_history_lifetime_seconds) < 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The key history of {{ $labels.issuer }} is not being renewed."
          runbook_url: docs/runbooks.md#aacphistoryexpiring
      - alert: AacpKeyCompromised
        expr: |
          max by (job, namespace, issuer) (aacp_compromised_keys)
          > min by (job, namespace, issuer) (min_over_time(aacp_compromised_keys[1h]))
        labels: {severity: critical}
        annotations:
          summary: "A key of {{ $labels.issuer }} was revoked as compromised."
          runbook_url: docs/runbooks.md#aacpkeycompromised

  - name: aacp-signer-audit
    rules:
      - alert: AacpCheckpointStale
        expr: min by (job, namespace) (aacp_checkpoint_age_seconds - 3 * aacp_heartbeat_interval_seconds) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No audit checkpoint has been signed for three heartbeats.
          runbook_url: docs/runbooks.md#aacpcheckpointstale
      - alert: AacpWitnessStale
        expr: |
          min by (job, namespace, witness) (
            aacp_cosignature_age_seconds - ignoring (witness) group_left () 3 * aacp_heartbeat_interval_seconds
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The witness {{ $labels.witness }} has stopped cosigning."
          runbook_url: docs/runbooks.md#aacpwitnessstale
