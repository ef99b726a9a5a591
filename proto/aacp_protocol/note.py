"""Signed notes (c2sp.org/signed-note) and witness cosignatures (c2sp.org/tlog-cosignature)."""

import base64
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from hashlib import sha256

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils

from aacp_protocol.errors import InputError, LimitError
from aacp_protocol.keys import Jwk, public_key

MAX_NOTE_BYTES = 128 * 1024
MAX_SIGNATURES = 100

_KEY_ID_SIZE = 4
_TIME_SIZE = 8
_KEY_NAME = re.compile(r"[^\s+\x00-\x1f]+")
_SIGNATURE_LINE = re.compile(rf"— ({_KEY_NAME.pattern}) (\S+)")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")


class KeyType(IntEnum):
    ED25519 = 1
    ECDSA = 2
    COSIGNATURE = 4


def base64_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def parse_base64(text: str, field: str) -> bytes:
    """Standard base64, in the one spelling that each value has."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise InputError("is not base64", field=field) from None
    if base64_text(data) != text:
        raise InputError("is not canonical base64", field=field)
    return data


def wire_text(data: bytes, field: str) -> str:
    if len(data) > MAX_NOTE_BYTES:
        raise LimitError(f"is longer than {MAX_NOTE_BYTES} bytes", field=field)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("is not UTF-8", field=field) from None


def file_text(data: bytes, field: str) -> str:
    """Undoes what editors and shells do to a saved note. No note holds a CR or ends in a blank line."""
    return wire_text(data, field).replace("\r\n", "\n").strip() + "\n"


def require_key_name(name: str, field: str) -> str:
    if not _KEY_NAME.fullmatch(name):
        raise InputError("must not be empty, nor hold white space or a plus sign", field=field)
    return name


@dataclass(frozen=True)
class Signature:
    name: str
    key_id: bytes
    value: bytes

    def line(self) -> str:
        return f"— {self.name} {base64_text(self.key_id + self.value)}\n"


def parse_signatures(lines: str) -> tuple[Signature, ...]:
    *complete, rest = lines.split("\n")
    if rest or not 0 < len(complete) <= MAX_SIGNATURES:
        raise InputError(f"must end in 1 to {MAX_SIGNATURES} whole signature lines", field="note")
    return tuple(map(_parse_signature, complete))


def _parse_signature(line: str) -> Signature:
    match = _SIGNATURE_LINE.fullmatch(line)
    if not match or len(value := parse_base64(match[2], "note signature")) <= _KEY_ID_SIZE:
        raise InputError("has a malformed signature line", field="note")
    return Signature(match[1], value[:_KEY_ID_SIZE], value[_KEY_ID_SIZE:])


@dataclass(frozen=True)
class Note:
    """Parsed, and not yet verified."""

    text: str
    signatures: tuple[Signature, ...]

    def encode(self) -> str:
        return f"{self.text}\n" + "".join(signature.line() for signature in self.signatures)

    def with_signatures(self, more: Iterable[Signature]) -> "Note":
        return Note(self.text, (*self.signatures, *more))


def parse_note(note: str) -> Note:
    if len(note) > MAX_NOTE_BYTES:
        raise LimitError(f"is longer than {MAX_NOTE_BYTES} bytes", field="note")
    if _CONTROL.search(note):
        raise InputError("holds a control character", field="note")
    text, blank, lines = note.rpartition("\n\n")
    if not blank:
        raise InputError("must be text, a blank line and signature lines", field="note")
    return Note(text + "\n", parse_signatures(lines))


@dataclass(frozen=True)
class NoteKey:
    """A named public key. `material` is the raw Ed25519 key, or the SPKI of an ECDSA key."""

    name: str
    type: KeyType
    material: bytes

    @property
    def key_id(self) -> bytes:
        prefix = b"" if self.type is KeyType.ECDSA else self.name.encode() + b"\n" + bytes([self.type])
        return sha256(prefix + self.material).digest()[:_KEY_ID_SIZE]

    def encode(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{base64_text(bytes([self.type]) + self.material)}"

    def find(self, note: Note) -> Signature | None:
        """Returns this key's signature, if the note has a valid one."""
        identity = (self.name, self.key_id)
        mine = (found for found in note.signatures if (found.name, found.key_id) == identity)
        return next((found for found in mine if self._holds(note.text, found)), None)

    def _holds(self, text: str, signature: Signature) -> bool:
        message, value = text.encode(), signature.value
        if self.type is KeyType.COSIGNATURE:
            message, value = _cosigned_message(text, cosignature_time(signature)), value[_TIME_SIZE:]
        key = _load(self.type, self.material)
        try:
            if isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(value, message, ec.ECDSA(hashes.SHA256()))
            else:
                key.verify(value, message)
        except InvalidSignature:
            return False
        return True

    def signature(self, signed: bytes) -> Signature:
        """Wraps what a token returned. Notes want DER where PKCS#11 gives r and s side by side."""
        if self.type is KeyType.ECDSA:
            signed = utils.encode_dss_signature(int.from_bytes(signed[:32]), int.from_bytes(signed[32:]))
        return Signature(self.name, self.key_id, signed)


@lru_cache(maxsize=64)
def _load(kind: KeyType, material: bytes) -> ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey:
    if kind is not KeyType.ECDSA:
        return ed25519.Ed25519PublicKey.from_public_bytes(material)
    key = serialization.load_der_public_key(material)
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("not an ECDSA key")
    return key


def parse_note_key(text: str) -> NoteKey:
    try:
        name, key_id, encoded = text.strip().split("+", 2)
        typed = parse_base64(encoded, "verifier key")
        key = NoteKey(require_key_name(name, "verifier key"), KeyType(typed[0]), typed[1:])
        _load(key.type, key.material)
    except (ValueError, IndexError, UnsupportedAlgorithm):
        expected = "must be NAME+KEYID+BASE64 with an Ed25519 or ECDSA key"
        raise InputError(expected, field="verifier key") from None
    if key.key_id.hex() != key_id:
        raise InputError("has a key id that does not belong to its name and key", field="verifier key")
    return key


def parse_witness_key(text: str) -> NoteKey:
    key = parse_note_key(text)
    if key.type is not KeyType.COSIGNATURE:
        raise InputError("is a log's key, where a witness's (type 4) is needed", field="verifier key")
    return key


def log_key(origin: str, trust_key: Jwk) -> NoteKey:
    """The trust key as it appears in the checkpoints of one log."""
    key = public_key(trust_key)
    if isinstance(key, ed25519.Ed25519PublicKey):
        return NoteKey(origin, KeyType.ED25519, key.public_bytes_raw())
    spki = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return NoteKey(origin, KeyType.ECDSA, spki)


def _cosigned_message(text: str, time: int) -> bytes:
    return f"cosignature/v1\ntime {time}\n{text}".encode()


def cosign(text: str, key: NoteKey, *, now: float, sign: Callable[[bytes], bytes]) -> Signature:
    time = int(now)
    return key.signature(time.to_bytes(_TIME_SIZE) + sign(_cosigned_message(text, time)))


def cosignature_time(signature: Signature) -> int:
    return int.from_bytes(signature.value[:_TIME_SIZE])
