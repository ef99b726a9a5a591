"""A witness by c2sp.org/tlog-witness: it cosigns only what extends the last checkpoint it cosigned."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from hashlib import sha256
from http import HTTPStatus
from pathlib import Path

import structlog
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from aacp_client.audit.durable import replace_file
from aacp_client.audit.files import read_checkpoint
from aacp_client.bodies import read_until_past
from aacp_protocol.checkpoint import SIZE_CONTENT_TYPE, Checkpoint, WitnessRequest, parse_witness_request
from aacp_protocol.errors import InputError
from aacp_protocol.merkle import EMPTY_ROOT, ProofError, verify_consistency
from aacp_protocol.note import MAX_NOTE_BYTES, KeyType, Note, NoteKey, cosign, wire_text

_log = structlog.get_logger()


class WitnessRefusalError(Exception):
    def __init__(self, status: HTTPStatus, body: str) -> None:
        super().__init__(body)
        self.status = status


def load_signing_key(directory: Path) -> Ed25519PrivateKey:
    """Makes the key on first use. Call it with the directory locked."""
    path = directory / "witness-key.pem"
    if not path.exists():
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        mask = os.umask(0o077)
        try:
            replace_file(path, pem)
        finally:
            os.umask(mask)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError("is not an unencrypted Ed25519 private key", field=str(path))
    return key


class Witness:
    """One caller at a time. `log_keys` gives the keys to trust; each one's name is its log's origin."""

    def __init__(
        self,
        directory: Path,
        name: str,
        log_keys: Iterable[NoteKey],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._directory = directory
        self._private_key = load_signing_key(directory)
        self._log_keys = list(log_keys)
        self._clock = clock
        self.key = NoteKey(name, KeyType.COSIGNATURE, self._private_key.public_key().public_bytes_raw())

    def _path(self, origin_hash: str, suffix: str = "checkpoint") -> Path:
        return self._directory / f"{origin_hash}.{suffix}"

    def latest(self, origin_hash: str) -> Checkpoint | None:
        path = self._path(origin_hash)
        return read_checkpoint(path) if path.exists() else None

    def add_checkpoint(self, request: WitnessRequest) -> str:
        """Returns the cosignature's line, once the checkpoint is on disk."""
        checkpoint = request.checkpoint
        signed = self._authenticate(checkpoint)
        if request.old_size > checkpoint.size:
            raise WitnessRefusalError(HTTPStatus.BAD_REQUEST, "the old size is above the checkpoint's")
        self._require_extends(request, signed)
        signature = cosign(signed.text, self.key, now=self._clock(), sign=self._private_key.sign)
        cosigned = signed.with_signatures([signature]).encode()
        replace_file(self._path(origin_hash(checkpoint.origin)), cosigned.encode())
        return signature.line()

    def _authenticate(self, checkpoint: Checkpoint) -> Note:
        """Returns the note with the trusted signatures alone."""
        keys = [key for key in self._log_keys if key.name == checkpoint.origin]
        if not keys:
            raise WitnessRefusalError(HTTPStatus.NOT_FOUND, "this witness does not know the origin")
        signatures = tuple(filter(None, (key.find(checkpoint.note) for key in keys)))
        if not signatures:
            raise WitnessRefusalError(HTTPStatus.FORBIDDEN, "no key that this witness trusts has signed")
        return Note(checkpoint.note.text, signatures)

    def _require_extends(self, request: WitnessRequest, signed: Note) -> None:
        new = request.checkpoint
        latest = self.latest(origin_hash(new.origin))
        size, root = (latest.size, latest.root) if latest else (0, EMPTY_ROOT)
        if request.old_size != size:
            raise WitnessRefusalError(HTTPStatus.CONFLICT, str(size))
        try:
            verify_consistency(size, root, new.size, new.root, request.hashes)
        except ProofError as error:
            if (new.size, new.root) != (size, root):
                # This may be proof of a fork. It gets its own file, since anyone can replay a checkpoint.
                suffix = f"{new.size}-{new.root.hex()[:16]}.refused"
                replace_file(self._path(origin_hash(new.origin), suffix), signed.encode().encode())
                _log.error("checkpoint refused", checkpoint=signed.encode(), problem=str(error))
            if new.size == size and new.root != root:
                raise WitnessRefusalError(HTTPStatus.CONFLICT, str(size)) from None
            raise WitnessRefusalError(HTTPStatus.UNPROCESSABLE_ENTITY, str(error)) from None


def origin_hash(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()


async def _read_request(request: Request) -> WitnessRequest:
    try:
        body = await read_until_past(request, MAX_NOTE_BYTES)
        return parse_witness_request(wire_text(body, "request"))
    except (InputError, ClientDisconnect) as error:
        raise WitnessRefusalError(HTTPStatus.BAD_REQUEST, str(error)) from None


def witness_app(witness: Witness) -> Starlette:
    # Checking the old size and storing the new one must be one step, or a slow request could roll back.
    turn = asyncio.Lock()

    async def add_checkpoint(request: Request) -> Response:
        try:
            parsed = await _read_request(request)
            async with turn:
                return PlainTextResponse(await asyncio.to_thread(witness.add_checkpoint, parsed))
        except WitnessRefusalError as refusal:
            headers = {"Content-Type": SIZE_CONTENT_TYPE} if refusal.status is HTTPStatus.CONFLICT else None
            return PlainTextResponse(f"{refusal}\n", refusal.status, headers)

    def get_checkpoint(request: Request) -> Response:
        wanted = request.path_params["origin_hash"]
        latest = witness.latest(wanted) if len(wanted) == 64 and wanted.isalnum() else None
        if latest is None:
            return PlainTextResponse("this witness has cosigned nothing for that origin\n", 404)
        return PlainTextResponse(latest.note.encode())

    return Starlette(
        routes=[
            Route("/add-checkpoint", add_checkpoint, methods=["POST"]),
            Route("/{origin_hash}/checkpoint", get_checkpoint),
        ]
    )
