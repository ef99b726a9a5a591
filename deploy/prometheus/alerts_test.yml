# promtool test rules deploy/prometheus/alerts_test.yml
# Each case has series that must raise the alert beside series that must not. Samples are a minute apart.
rule_files: [alerts.yml]
tests:
  - name: one replica that signs is enough
    interval: 1m
    input_series:
      - {series: 'up{job="aacp-signer",instance="a"}', values: 1x10}
      - {series: 'up{job="aacp-signer",instance="b"}', values: 1x10}
      - {series: 'aacp_ready{job="aacp-signer",instance="a",part="signing"}', values: 0x10}
      - {series: 'aacp_ready{job="aacp-signer",instance="b",part="signing"}', values: 1x4 0x5}
      - {series: 'aacp_ready{job="aacp-signer",instance="a",part="keys"}', values: 1x7 0x2}
      - {series: 'aacp_ready{job="aacp-signer",instance="b",part="keys"}', values: 0x10}
    alert_rule_test:
      - {alertname: AacpSigningDown, eval_time: 4m}
      - alertname: AacpSigningDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: aacp-signer}
            exp_annotations:
              summary: No replica can sign.
              runbook_url: docs/runbooks.md#aacpsigningdown
      - {alertname: AacpKeysUnpublished, eval_time: 7m}
      - alertname: AacpKeysUnpublished
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: aacp-signer}
            exp_annotations:
              summary: No replica can publish keys.
              runbook_url: docs/runbooks.md#aacpkeysunpublished

  - name: replicas stop answering
    interval: 1m
    input_series:
      - {series: 'up{job="aacp-signer",instance="a"}', values: 0x10}
      - {series: 'up{job="aacp-signer",instance="b"}', values: 1x4 0x5}
    alert_rule_test:
      - {alertname: AacpReplicaDown, eval_time: 1m}
      - alertname: AacpReplicaDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: aacp-signer, instance: a}
            exp_annotations:
              summary: a does not answer scrapes.
              runbook_url: docs/runbooks.md#aacpreplicadown
      - {alertname: AacpSigningDown, eval_time: 4m}
      - alertname: AacpSigningDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: aacp-signer}
            exp_annotations:
              summary: No replica can sign.
              runbook_url: docs/runbooks.md#aacpsigningdown

  - name: every target has gone from service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 0x10}
    alert_rule_test:
      - alertname: AacpSigningDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica can sign.
              runbook_url: docs/runbooks.md#aacpsigningdown
      - {alertname: AacpReplicaDown, eval_time: 5m}

  - name: an outage is neither flapping nor a missing key
    interval: 1m
    input_series:
      - {series: 'aacp_hsm_workers{instance="a",token="evidence"}', values: 2 0x9 2x20}
      - {series: 'aacp_hsm_worker_restarts_total{instance="a",token="evidence"}', values: 0+60x10 600x20}
      - {series: 'aacp_key_usable{instance="a",issuer="bank"}', values: 1 0x9 1x20}
      - {series: 'aacp_successor_usable{instance="a",issuer="bank"}', values: 1 0x9 1x20}
    alert_rule_test:
      - alertname: AacpHsmUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, token: evidence}
            exp_annotations:
              summary: a cannot use the evidence token.
              runbook_url: docs/runbooks.md#aacphsmunavailable
      - {alertname: AacpHsmUnavailable, eval_time: 12m}
      - {alertname: AacpKeyUnusable, eval_time: 9m}
      - {alertname: AacpHsmFlapping, eval_time: 16m}

  - name: workers keep ending
    interval: 1m
    input_series:
      - {series: 'aacp_hsm_workers{instance="a",token="evidence"}', values: 1x20}
      - {series: 'aacp_hsm_worker_restarts_total{instance="a",token="evidence"}', values: 0+1x20}
      - {series: 'aacp_hsm_workers{instance="b",token="evidence"}', values: 2x20}
      - {series: 'aacp_hsm_worker_restarts_total{instance="b",token="evidence"}', values: 0x10 2x9}
    alert_rule_test:
      - {alertname: AacpHsmFlapping, eval_time: 10m}
      - alertname: AacpHsmFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, token: evidence}
            exp_annotations:
              summary: a keeps losing the evidence token.
              runbook_url: docs/runbooks.md#aacphsmflapping
      - {alertname: AacpHsmUnavailable, eval_time: 20m}

  - name: a restored store is told from an absent one
    interval: 1m
    input_series:
      - {series: 'aacp_healthy{instance="a",part="store"}', values: 0x10}
      - {series: 'aacp_store_restored{instance="a"}', values: 0x10}
      - {series: 'aacp_healthy{instance="b",part="store"}', values: 1x4 0x5}
      - {series: 'aacp_store_restored{instance="b"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: AacpStoreUnavailable, eval_time: 0m}
      - alertname: AacpStoreUnavailable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: store}
            exp_annotations:
              summary: a cannot commit to the store.
              runbook_url: docs/runbooks.md#aacpstoreunavailable
      - {alertname: AacpStoreRestored, eval_time: 4m}
      - alertname: AacpStoreRestored
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The store does not extend the anchor. Nothing is signed until an operator acts.
              runbook_url: docs/runbooks.md#aacpstorerestored

  - name: parts without an alert of their own
    interval: 1m
    input_series:
      - {series: 'aacp_healthy{instance="a",part="configuration"}', values: 0x15}
      - {series: 'aacp_healthy{instance="a",part="key maintenance"}', values: 1x15}
      - {series: 'aacp_healthy{instance="a",part="store"}', values: 0x15}
      - {series: 'aacp_healthy{instance="a",part="trust token"}', values: 0x15}
      - {series: 'aacp_healthy{instance="a",part="witness soc"}', values: 0x15}
    alert_rule_test:
      - {alertname: AacpPartUnhealthy, eval_time: 9m}
      - alertname: AacpPartUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: configuration}
            exp_annotations:
              summary: a has a problem with configuration.
              runbook_url: docs/runbooks.md#aacppartunhealthy

  - name: our errors count, also with no signature at all, and callers' do not
    interval: 1m
    input_series:
      - {series: 'aacp_refusals_total{job="failing",code="UNAVAILABLE",reason="HSM_UNAVAILABLE"}', values: 0+2x20}
      - {series: 'aacp_evidence_total{job="failing"}', values: 0+100x20}
      - {series: 'aacp_refusals_total{job="dead",code="UNAVAILABLE",reason="HSM_UNAVAILABLE"}', values: 0+1x20}
      - {series: 'aacp_evidence_total{job="dead"}', values: 0x20}
      - {series: 'aacp_refusals_total{job="busy",code="UNAVAILABLE",reason="HSM_UNAVAILABLE"}', values: 0+2x20}
      - {series: 'aacp_refusals_total{job="busy",code="INVALID_ARGUMENT",reason="MALFORMED_INPUT"}', values: 0+500x20}
      - {series: 'aacp_evidence_total{job="busy"}', values: 0+1000x20}
      - {series: 'aacp_refusals_total{job="idle",code="UNAVAILABLE",reason="HSM_UNAVAILABLE"}', values: 0x20}
      - {series: 'aacp_evidence_total{job="idle"}', values: 0x20}
    alert_rule_test:
      - {alertname: AacpSigningErrors, eval_time: 9m}
      - alertname: AacpSigningErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: failing}
            exp_annotations:
              summary: More than one call is answered UNAVAILABLE for every hundred signatures.
              runbook_url: docs/runbooks.md#aacpsigningerrors
          - exp_labels: {severity: critical, job: dead}
            exp_annotations:
              summary: More than one call is answered UNAVAILABLE for every hundred signatures.
              runbook_url: docs/runbooks.md#aacpsigningerrors
      - {alertname: AacpCallersRefused, eval_time: 15m}

  - name: a single fault or refusal is seen
    interval: 1m
    input_series:
      - {series: 'aacp_refusals_total{instance="a",code="INTERNAL",reason="INTERNAL_ERROR"}', values: 0x4 1x25}
      - {series: 'aacp_refusals_total{instance="a",code="PERMISSION_DENIED",reason="WRONG_ROLE"}', values: 0x4 1x25}
    alert_rule_test:
      - {alertname: AacpInternalErrors, eval_time: 4m}
      - alertname: AacpInternalErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, code: INTERNAL, reason: INTERNAL_ERROR}
            exp_annotations:
              summary: a met a fault of its own.
              runbook_url: docs/runbooks.md#aacpinternalerrors
      - {alertname: AacpInternalErrors, eval_time: 25m}
      - {alertname: AacpCallersRefused, eval_time: 4m}
      - alertname: AacpCallersRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, reason: WRONG_ROLE}
            exp_annotations:
              summary: A holder of a client certificate was refused with WRONG_ROLE.
              runbook_url: docs/runbooks.md#aacpcallersrefused

  - name: a full queue, or calls turned away
    interval: 1m
    input_series:
      - {series: 'aacp_queue_depth{instance="a"}', values: 90x10}
      - {series: 'aacp_queue_capacity{instance="a"}', values: 100x10}
      - {series: 'aacp_refusals_total{instance="b",code="RESOURCE_EXHAUSTED",reason="OVERLOADED"}', values: 0+5x10}
      - {series: 'aacp_queue_depth{instance="c"}', values: 90x10}
      - {series: 'aacp_queue_capacity{instance="c"}', values: 8192x10}
      - {series: 'aacp_refusals_total{instance="c",code="RESOURCE_EXHAUSTED",reason="RATE_LIMITED"}', values: 0+5x10}
    alert_rule_test:
      - {alertname: AacpOverloaded, eval_time: 4m}
      - alertname: AacpOverloaded
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a gets more calls than it can sign.
              runbook_url: docs/runbooks.md#aacpoverloaded
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: b gets more calls than it can sign.
              runbook_url: docs/runbooks.md#aacpoverloaded

  - name: slow signing, but not slow audit reads
    interval: 1m
    input_series:
      - {series: 'aacp_call_duration_seconds_bucket{instance="a",method="SignEvidence",le="1.0"}', values: 0+90x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="a",method="SignEvidence",le="2.5"}', values: 0+100x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="a",method="SignEvidence",le="+Inf"}', values: 0+100x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="b",method="SignEvidence",le="1.0"}', values: 0+100x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="b",method="SignEvidence",le="2.5"}', values: 0+100x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="b",method="SignEvidence",le="+Inf"}', values: 0+100x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="b",method="ListEntries",le="1.0"}', values: 0+0x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="b",method="ListEntries",le="2.5"}', values: 0+100x15}
      - {series: 'aacp_call_duration_seconds_bucket{instance="b",method="ListEntries",le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - {alertname: AacpSlowSigning, eval_time: 9m}
      - alertname: AacpSlowSigning
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a takes over a second for one signing call in a hundred.
              runbook_url: docs/runbooks.md#aacpslowsigning

  - name: ten days of ninety, but not half of an hour or a year of ten
    interval: 1m
    input_series:
      - {series: 'aacp_certificate_expiry_seconds{instance="a",certificate="grpc"}', values: 864000x5}
      - {series: 'aacp_certificate_lifetime_seconds{instance="a",certificate="grpc"}', values: 7776000x5}
      - {series: 'aacp_certificate_expiry_seconds{instance="a",certificate="http"}', values: 1800x5}
      - {series: 'aacp_certificate_lifetime_seconds{instance="a",certificate="http"}', values: 3600x5}
      - {series: 'aacp_certificate_expiry_seconds{instance="a",certificate="client_ca"}', values: 31536000x5}
      - {series: 'aacp_certificate_lifetime_seconds{instance="a",certificate="client_ca"}', values: 315360000x5}
    alert_rule_test:
      - {alertname: AacpCertificateExpiring, eval_time: 0m}
      - alertname: AacpCertificateExpiring
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, certificate: grpc}
            exp_annotations:
              summary: grpc on a is about to expire, or has.
              runbook_url: docs/runbooks.md#aacpcertificateexpiring

  - name: missing keys
    interval: 1m
    input_series:
      - {series: 'aacp_hsm_workers{instance="a",token="evidence"}', values: 2x20}
      - {series: 'aacp_key_usable{instance="a",issuer="bank"}', values: 0x20}
      - {series: 'aacp_successor_usable{instance="a",issuer="bank"}', values: 0x20}
      - {series: 'aacp_key_usable{instance="a",issuer="shop"}', values: 1x20}
      - {series: 'aacp_successor_usable{instance="a",issuer="shop"}', values: 0x20}
    alert_rule_test:
      - alertname: AacpKeyUnusable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, issuer: bank}
            exp_annotations:
              summary: a has its token, but no key to sign for bank.
              runbook_url: docs/runbooks.md#aacpkeyunusable
      - {alertname: AacpNoSuccessor, eval_time: 10m}
      - alertname: AacpNoSuccessor
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, issuer: shop}
            exp_annotations:
              summary: a has no key that shop could switch to.
              runbook_url: docs/runbooks.md#aacpnosuccessor

  - name: overdue under either policy, but not while a successor waits out its lead time
    interval: 1m
    input_series:
      - {series: 'aacp_next_rotation_seconds{instance="a",issuer="bank"}', values: -60x20}
      - {series: 'aacp_key_age_seconds{instance="a",issuer="bank"}', values: 86460x20}
      - {series: 'aacp_rotation_period_seconds{instance="a",issuer="bank"}', values: 86400x20}
      - {series: 'aacp_key_age_seconds{instance="a",issuer="manual"}', values: 90000x20}
      - {series: 'aacp_rotation_period_seconds{instance="a",issuer="manual"}', values: 86400x20}
      - {series: 'aacp_key_age_seconds{instance="a",issuer="young"}', values: 60x20}
      - {series: 'aacp_rotation_period_seconds{instance="a",issuer="young"}', values: 86400x20}
      - {series: 'aacp_next_rotation_seconds{instance="a",issuer="waiting"}', values: 600x20}
      - {series: 'aacp_key_age_seconds{instance="a",issuer="waiting"}', values: 90000x20}
      - {series: 'aacp_rotation_period_seconds{instance="a",issuer="waiting"}', values: 86400x20}
    alert_rule_test:
      - {alertname: AacpRotationOverdue, eval_time: 14m}
      - alertname: AacpRotationOverdue
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, issuer: bank}
            exp_annotations:
              summary: The key of bank is past its rotation period.
              runbook_url: docs/runbooks.md#aacprotationoverdue
          - exp_labels: {severity: warning, issuer: manual}
            exp_annotations:
              summary: The key of manual is past its rotation period.
              runbook_url: docs/runbooks.md#aacprotationoverdue

  - name: the freshest replica speaks for a history
    interval: 1m
    input_series:
      - {series: 'aacp_history_lags{instance="a",issuer="bank"}', values: 1x10}
      - {series: 'aacp_history_lags{instance="b",issuer="bank"}', values: 0x4 1x5}
      - {series: 'aacp_history_expiry_seconds{instance="a",issuer="bank"}', values: 0x10}
      - {series: 'aacp_history_lifetime_seconds{instance="a",issuer="bank"}', values: 600x10}
      - {series: 'aacp_history_expiry_seconds{instance="b",issuer="bank"}', values: 600-60x10}
      - {series: 'aacp_history_lifetime_seconds{instance="b",issuer="bank"}', values: 600x10}
    alert_rule_test:
      - {alertname: AacpHistoryLags, eval_time: 4m}
      - alertname: AacpHistoryLags
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, issuer: bank}
            exp_annotations:
              summary: A key change of bank has not reached its signed history.
              runbook_url: docs/runbooks.md#aacphistorylags
      - {alertname: AacpHistoryExpiring, eval_time: 5m}
      - alertname: AacpHistoryExpiring
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, issuer: bank}
            exp_annotations:
              summary: The key history of bank is not being renewed.
              runbook_url: docs/runbooks.md#aacphistoryexpiring

  - name: a new compromise, but not an old one
    interval: 1m
    input_series:
      - {series: 'aacp_compromised_keys{instance="a",issuer="bank"}', values: 1x4 2x70}
    alert_rule_test:
      - {alertname: AacpKeyCompromised, eval_time: 4m}
      - alertname: AacpKeyCompromised
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, issuer: bank}
            exp_annotations:
              summary: A key of bank was revoked as compromised.
              runbook_url: docs/runbooks.md#aacpkeycompromised
      - {alertname: AacpKeyCompromised, eval_time: 70m}

  - name: checkpoints and cosignatures are judged by the heartbeat
    interval: 1m
    input_series:
      - {series: 'aacp_checkpoint_age_seconds{job="stuck"}', values: 0+60x20}
      - {series: 'aacp_heartbeat_interval_seconds{job="stuck"}', values: 60x20}
      - {series: 'aacp_cosignature_age_seconds{job="stuck",witness="soc"}', values: 0+60x20}
      - {series: 'aacp_cosignature_age_seconds{job="stuck",witness="other"}', values: 30x20}
      - {series: 'aacp_checkpoint_age_seconds{job="hourly"}', values: 0+60x20}
      - {series: 'aacp_heartbeat_interval_seconds{job="hourly"}', values: 3600x20}
    alert_rule_test:
      - {alertname: AacpCheckpointStale, eval_time: 3m}
      - alertname: AacpCheckpointStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: stuck}
            exp_annotations:
              summary: No audit checkpoint has been signed for three heartbeats.
              runbook_url: docs/runbooks.md#aacpcheckpointstale
      - {alertname: AacpWitnessStale, eval_time: 10m}
      - alertname: AacpWitnessStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: stuck, witness: soc}
            exp_annotations:
              summary: The witness soc has stopped cosigning.
              runbook_url: docs/runbooks.md#aacpwitnessstale
