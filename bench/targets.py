"""The cases of the default run. Each compares us with a reference, in interleaved rounds."""

import dataclasses
import random
from collections.abc import Callable
from contextlib import closing
from typing import Any

import jwt

from aacp_client.keysource import HistoryKeySource
from aacp_client.signer import SignedEvidence, SignInput
from aacp_client.verifier import MemoryState, PendingLimits, Verifier
from bench import inputs
from bench.loads import BATCHES_IN_FLIGHT, IN_FLIGHT
from bench.measure import Meter, Row, Sample, SkippedError, one_by_one, settle
from bench.native import TOKEN_LATENCY, slow_module
from bench.raw_token import raw_session
from bench.rig import Rig
from tests.postgres import PostgresServer

_SLOW_SESSIONS = 16


def _vault(rig: Rig, in_flight: int = IN_FLIGHT) -> Meter:
    return Meter("Vault", rig.vault.load(in_flight), in_flight, by_latency=in_flight == 1)


def client_vs_vault(rig: Rig) -> list[Row]:
    row = Row("client_vs_vault", f"sign() calls, {IN_FLIGHT} in flight, over Vault", at_least=2)
    return rig.plan.compare(rig.service.sign_calls(), (row, _vault(rig)))


def batch_vs_session(rig: Rig) -> list[Row]:
    row = Row("batch_vs_session", "BatchSignEvidence over one raw token session", at_least=0.75)
    raw, by_library = rig.enter_context(raw_session(rig.scratch / "raw", rig.service.config.token.module))
    library = Row("batch_vs_library_session", "The same over a session driven by python-pkcs11")
    against = [(row, Meter("raw session", raw)), (library, Meter("python-pkcs11", by_library))]
    size, skipped = rig.plan.batch_size, []
    row = Row("batch_vs_vault", "BatchSignEvidence over Vault's batches")
    try:
        against.append(
            (row, Meter("Vault", rig.vault.load(BATCHES_IN_FLIGHT, size), size * BATCHES_IN_FLIGHT))
        )
    except SkippedError as error:
        skipped.append(Row(row.key, row.title, skipped=str(error)))
    return rig.plan.compare(rig.service.batches(), *against) + skipped


def unary_vs_vault(rig: Rig) -> list[Row]:
    row = Row("unary_vs_vault", "Plain unary calls from C, over Vault", at_least=0.8)
    return rig.plan.compare(rig.service.unary_calls(), (row, _vault(rig)))


def latency_vs_vault(rig: Rig) -> list[Row]:
    """The first row is like for like, since Vault's caller is h2load, also in C."""
    vault = _vault(rig, 1)
    plain = Row("latency_vs_vault", "A lone caller's median latency, over Vault's", at_most=3)
    python = Row("client_latency_vs_vault", "The same through the Python client")
    rows = rig.plan.compare(rig.service.unary_calls(1), (plain, vault))
    return rows + rig.plan.compare(rig.service.sign_calls(1), (python, vault))


def slow_token_use(rig: Rig) -> list[Row]:
    module = slow_module(rig.scratch, rig.service.config.token.module)
    service = rig.deploy("slow-token", {"token": {"module": str(module), "sessions": _SLOW_SESSIONS}})
    meter, ceiling = service.sign_calls(), _SLOW_SESSIONS / TOKEN_LATENCY
    [rates] = rig.plan.interleave(meter)
    title = f"Use of a 5 ms token's {ceiling:,.0f} per s on {_SLOW_SESSIONS} sessions"
    return [
        Row(
            "slow_token_use",
            title,
            [rate / ceiling for rate in rates],
            at_least=0.9,
            basis={meter.label: rates},
        )
    ]


def _sign_all(rig: Rig, decisions: list[SignInput]) -> list[str]:
    results = rig.run(rig.service.client.sign_batch(decisions))
    for result in results:
        if not isinstance(result, SignedEvidence):
            raise result
    return [result.token for result in results if isinstance(result, SignedEvidence)]


def verify_vs_pyjwt(rig: Rig) -> list[Row]:
    keys = HistoryKeySource.from_profile(rig.service.client.profile, state_dir=None)

    def verifying(given: Callable[[inputs.Action], Any]) -> Meter:
        def load(count: int) -> Sample:
            limits = PendingLimits(total=count, per_subject=count)
            verifier = Verifier(audience=inputs.AUDIENCE, keys=keys, state=MemoryState(), limits=limits)
            actions = inputs.some_actions(count)
            issued = [a.decision(verifier.issue(a.descriptor, subject=a.request.subject)) for a in actions]
            calls = [
                (t, given(a), a.request.subject) for t, a in zip(_sign_all(rig, issued), actions, strict=True)
            ]
            settle()  # The service indexes what it has just signed.
            return one_by_one(lambda call: verifier.verify(call[0], call[1], subject=call[2]), calls)

        return Meter("verifier", load, 64)

    # PyJWT keeps no state, so its tokens can be used again.
    tokens = _sign_all(rig, inputs.decisions(1000))
    key_set = jwt.PyJWKSet.from_json(rig.run(rig.service.client.get_key_set()).jwks_json)
    key, decode = key_set[jwt.get_unverified_header(tokens[0])["kid"]].key, jwt.PyJWS().decode

    def pyjwt_load(count: int) -> Sample:
        return one_by_one(
            lambda token: decode(token, key, algorithms=["ES256"]), random.choices(tokens, k=count)
        )

    pyjwt = Meter("PyJWT", pyjwt_load, 64)
    from_json = Row(
        "verify_vs_pyjwt", "All eight steps, from the descriptor's JSON, over PyJWT", at_least=0.9
    )
    parsed = Row("verify_parsed_vs_pyjwt", "The same for a descriptor that is already parsed")
    # Neither side needs time to get going, so they can take turns faster than the machine's speed drifts.
    plan = dataclasses.replace(rig.plan, seconds=rig.plan.seconds / 8, rounds=rig.plan.rounds * 3)
    rows = plan.compare(verifying(lambda action: action.descriptor.canonical), (from_json, pyjwt))
    return rows + plan.compare(verifying(lambda action: action.descriptor), (parsed, pyjwt))


def postgres_vs_sqlite(rig: Rig) -> list[Row]:
    url = rig.enter_context(closing(PostgresServer())).new_database()
    row = Row("postgres_vs_sqlite", "sign() calls on PostgreSQL, over SQLite", at_least=0.7)
    # Both begin empty: the shared service has grown by now.
    postgres, sqlite = rig.deploy("PostgreSQL", {"store": {"url": url}}), rig.deploy("new-SQLite")
    return rig.plan.compare(postgres.sign_calls(), (row, sqlite.sign_calls()))


def memory(rig: Rig) -> list[Row]:
    rig.service.sign_calls().measure(rig.plan.seconds)
    return [
        Row("memory", "The largest process after load", [max(rig.service.megabytes())], "MB", at_most=150)
    ]
