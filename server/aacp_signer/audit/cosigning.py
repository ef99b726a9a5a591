"""Asks one witness to cosign checkpoints, by c2sp.org/tlog-witness."""

import asyncio
import ssl
from http import HTTPStatus

import httpx

from aacp_protocol.checkpoint import Checkpoint, WitnessRequest, parse_checkpoint, parse_size
from aacp_protocol.errors import InputError
from aacp_protocol.merkle import consistency_proof
from aacp_protocol.note import MAX_NOTE_BYTES, Note, Signature, parse_signatures, parse_witness_key, wire_text
from aacp_protocol.text import excerpt
from aacp_signer.audit.config import WitnessConfig
from aacp_signer.audit.tree import StoredTree
from aacp_signer.errors import SetupError
from aacp_signer.logs import Condition
from aacp_signer.store import audit as queries
from aacp_signer.store.store import Store

_TIMEOUT = 10
_ATTEMPTS = 3


class WitnessError(Exception):
    """The witness did not cosign."""


class RemoteWitness:
    def __init__(self, config: WitnessConfig, store: Store) -> None:
        self._key = parse_witness_key(config.key)
        self._url = config.url.rstrip("/") + "/add-checkpoint"
        self._store = store
        self._size = 0  # The witness corrects us, so this need not be stored.
        try:
            self._tls = ssl.create_default_context(cafile=config.ca)
        except OSError as error:
            raise SetupError(f"cannot use {config.ca} as a witness's CA: {error.strerror}") from error
        self.name = self._key.name
        self.condition = Condition(f"witness {self.name}")
        # Our time when the newest checkpoint that we know it to have cosigned was signed.
        self.cosigned_at: float | None = None

    async def cosign(self, stored: queries.StoredCheckpoint) -> None:
        checkpoint = parse_checkpoint(stored.note)
        if not self._key.find(checkpoint.note):
            try:
                async with asyncio.timeout(_TIMEOUT):
                    signature = await self._submit(checkpoint)
            except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, InputError) as error:
                raise WitnessError(excerpt(f"{type(error).__name__}: {error}", 200)) from error
            if signature is None:
                return
            await asyncio.to_thread(self._keep, checkpoint, signature)
        self._size, self.cosigned_at = checkpoint.size, stored.signed_at

    async def _submit(self, checkpoint: Checkpoint) -> Signature | None:
        """Returns None if another replica has brought the witness further."""
        old_size = self._size if self._size <= checkpoint.size else 0
        for _ in range(_ATTEMPTS):
            request = await asyncio.to_thread(self._request, old_size, checkpoint)
            if request is None:
                return None
            status, answer = await self._post(request)
            if status == HTTPStatus.OK:
                if signature := self._key.find(Note(checkpoint.note.text, parse_signatures(answer))):
                    return signature
                raise WitnessError("its answer has no valid cosignature by the configured key")
            if status != HTTPStatus.CONFLICT:
                raise WitnessError(f"it answered {status}: {excerpt(answer.strip(), 200)}")
            old_size = parse_size(answer.strip(), "the witness's size")
        raise WitnessError(f"it holds another tree of {old_size} entries")

    def _request(self, old_size: int, checkpoint: Checkpoint) -> WitnessRequest | None:
        with self._store.read() as transaction:
            if old_size > transaction.head.size:
                raise WitnessError(f"it has seen {old_size} entries, more than the store holds")
            if old_size > checkpoint.size:
                return None
            proof = consistency_proof(StoredTree(transaction), old_size, checkpoint.size)
        return WitnessRequest(old_size, proof, checkpoint)

    async def _post(self, request: WitnessRequest) -> tuple[int, str]:
        async with (
            httpx.AsyncClient(
                verify=self._tls, timeout=_TIMEOUT, headers={"Accept-Encoding": "identity"}
            ) as client,
            client.stream("POST", self._url, content=request.encode().encode()) as response,
        ):
            body = b""
            # Raw, so that a compressed answer cannot swell.
            async for chunk in response.aiter_raw():
                body += chunk
                if len(body) > MAX_NOTE_BYTES:
                    break
        return response.status_code, wire_text(body, "the witness's answer")

    def _keep(self, checkpoint: Checkpoint, signature: Signature) -> None:
        with self._store.write() as transaction:
            queries.add_cosignature(transaction, checkpoint.size, self._key.encode(), signature.line())
