"""Key objects on a token: how they are made, found and judged."""

from typing import Any

import msgspec
import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, MechanismFlag, ObjectClass

from aacp_protocol.keys import Algorithm, Jwk, jwk_from_public_bytes
from aacp_signer.config import Template, TokenConfig
from aacp_signer.errors import SetupError
from aacp_signer.hsm.token import KeyMissingError, TokenRefusedError


class _Curve(msgspec.Struct, frozen=True):
    key_type: KeyType
    generation: Mechanism
    signing: Mechanism
    # DER. The first is sent; tokens report any of them.
    parameters: tuple[bytes, ...]
    point_length: int


CURVES: dict[Algorithm, _Curve] = {
    "ES256": _Curve(
        KeyType.EC, Mechanism.EC_KEY_PAIR_GEN, Mechanism.ECDSA, (bytes.fromhex("06082a8648ce3d030107"),), 65
    ),
    "EdDSA": _Curve(
        KeyType.EC_EDWARDS,
        Mechanism.EC_EDWARDS_KEY_PAIR_GEN,
        Mechanism.EDDSA,
        # The curve's name, which YubiHSM insists on; its OID; and the OID that Luna uses.
        (b"\x13\x0cedwards25519", bytes.fromhex("06032b6570"), bytes.fromhex("06092b06010401da470f01")),
        32,
    ),
}

# python-pkcs11 leaves EXTRACTABLE to the token, and NSS's default is true.
_PRIVATE_TEMPLATE = {Attribute.PRIVATE: True, Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False}
_REQUIRED = {
    Attribute.SIGN: True,
    Attribute.SENSITIVE: True,
    Attribute.ALWAYS_SENSITIVE: True,
    Attribute.EXTRACTABLE: False,
    Attribute.NEVER_EXTRACTABLE: True,
}
_FORBIDDEN_USES = (Attribute.DECRYPT, Attribute.UNWRAP, Attribute.DERIVE)


def templates(config: TokenConfig) -> tuple[dict[Attribute, Any], dict[Attribute, Any]]:
    """The public and the private template, with the deployment's changes."""
    return _template(config.public_template), _PRIVATE_TEMPLATE | _template(config.private_template)


def _template(changes: Template) -> dict[Attribute, Any]:
    try:
        return {
            Attribute[name.upper().removeprefix("CKA_")]: pkcs11.DEFAULT if value == "omit" else value
            for name, value in changes.items()
        }
    except KeyError as error:
        raise SetupError(f"the key template names an unknown attribute: {error}") from None


def generate_pair(session: pkcs11.Session, config: TokenConfig, label: str, algorithm: Algorithm) -> None:
    curve = CURVES[algorithm]
    public_template, private_template = templates(config)
    domain = session.create_domain_parameters(
        curve.key_type, {Attribute.EC_PARAMS: curve.parameters[0]}, local=True
    )
    domain.generate_keypair(
        id=label.encode(),
        label=label,
        store=True,
        capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
        mechanism=curve.generation,
        public_template=public_template,
        private_template=private_template,
    )


def find(session: pkcs11.Session, kind: ObjectClass, label: str | None = None) -> list[Any]:
    attributes: dict[Attribute, Any] = {Attribute.CLASS: kind}
    if label is not None:
        attributes[Attribute.LABEL] = label
    # An unfinished search would keep the session busy.
    return list(session.get_objects(attributes))


def find_one(session: pkcs11.Session, kind: ObjectClass, label: str) -> Any:
    found = find(session, kind, label)
    if len(found) != 1:
        name = kind.name.lower().replace("_", " ")
        raise KeyMissingError(f"the token shows {len(found)} {name}s labelled {label!r}, not one")
    return found[0]


def read_safe_key(session: pkcs11.Session, label: str) -> Jwk:
    """The public half of a key pair, if its private half can only sign and was never outside the token."""
    private = find_one(session, ObjectClass.PRIVATE_KEY, label)
    faults = [f"{a.name} is not {str(v).lower()}" for a, v in _REQUIRED.items() if _flag(private, a) != v]
    faults += [f"{attribute.name} is true" for attribute in _FORBIDDEN_USES if _flag(private, attribute)]
    if faults:
        raise TokenRefusedError(f"the key {label!r} is not safe to use: {', '.join(faults)}")
    public = find_one(session, ObjectClass.PUBLIC_KEY, label)
    for algorithm, curve in CURVES.items():
        if public.key_type == curve.key_type and public[Attribute.EC_PARAMS] in curve.parameters:
            # The point may be wrapped in a DER octet string. Either way it is at the end.
            return jwk_from_public_bytes(algorithm, public[Attribute.EC_POINT][-curve.point_length :])
    raise TokenRefusedError(f"the key {label!r} is neither P-256 nor Ed25519")


def _flag(key: Any, attribute: Attribute) -> bool | None:
    try:
        return bool(key[attribute])
    except pkcs11.AttributeTypeInvalid:
        return None
