"""Building the action descriptor from an HTTP call: its method, path, query and whole body."""

import re
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import Headers

from aacp_client.guard.declaration import Display
from aacp_client.guard.inputs import WHOLE_BODY, body_name, header_key
from aacp_client.guard.operations import JSON, Protection
from aacp_client.guard.problems import ProblemError
from aacp_client.guard.routing import GuardedCall
from aacp_protocol import ijson
from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.encoding import digest
from aacp_protocol.errors import InputError, LimitError

_PLACE_LABELS = {"path": "In the path", "query": "In the query", "header": "Header"}
_QUOTED = re.compile(r'(?<!\\)".*?(?:(?<!\\)"|\Z)', re.DOTALL)


def describe(
    call: GuardedCall, *, origin: str, path: str, query: bytes, headers: Headers, body: bytes
) -> Descriptor:
    """Return a descriptor that two calls share only if the handler would read the same values from both."""
    protection = call.protection
    declaration = protection.declaration
    values = {f"path:{name}": value for name, value in call.variables.items()}
    # A location is neither masked nor left out of the rendering.
    if any(_is_private(protection.displays.get(name)) for name in values):
        location = origin + call.operation.template
    else:
        location = origin + path
    values |= _query_values(query, protection) | _header_values(headers, protection)
    values |= _body_values(body, headers, protection)
    action = {
        "type": declaration.type,
        "actions": [call.operation.method],
        "locations": [location],
        "reversible": declaration.reversible,
        "parameters": _parameters(values, protection),
    }
    return parse_descriptor(action | ({"effect": declaration.effect} if declaration.effect else {}))


def _is_private(display: Display | None) -> bool:
    return display is not None and (display.sensitive or not display.confirm)


def _parameters(values: dict[str, Any], protection: Protection) -> dict[str, Any]:
    """Show every value unless the API hides it by name: an agent must not be able to add one unseen."""
    parameters = {
        name: _parameter(name, value, protection.displays.get(name) or _own_display(name, protection))
        for name, value in values.items()
    }
    for name, display in protection.displays.items():
        if display.confirm and name not in values:
            # Leaving a field out hands the choice to the handler's default, which the user should know.
            parameters[name] = _parameter(name, None, display)
            parameters[name]["render"]["value-label"] = "not given"
    return parameters


def _parameter(name: str, value: Any, display: Display) -> dict[str, Any]:
    render = {
        "label": display.label or name,
        "description": display.description,
        "format": display.format,
        "sensitive": display.sensitive,
    }
    return {"value": value, "confirm": display.confirm, "render": {k: v for k, v in render.items() if v}}


def _own_display(name: str, protection: Protection) -> Display:
    # An update often has the same value in its path and in its body, and declares it once.
    namesake = protection.declaration.confirm_parameters.get(name.removeprefix("query:"))
    is_credential = name.startswith("query:") and name.removeprefix("query:") in protection.credentials
    return Display(
        _own_label(name), sensitive=bool(namesake and namesake.sensitive), confirm=not is_credential
    )


def _own_label(name: str) -> str:
    """Label an undeclared value such that a field named "Total price" cannot pose as the declared row."""
    if name == WHOLE_BODY:
        return "Request body"
    place, colon, rest = name.partition(":")
    if colon and place in _PLACE_LABELS:
        return f"{_PLACE_LABELS[place]}: {rest}"
    return f"Other field: {name.removeprefix(WHOLE_BODY)}"


def _query_values(query: bytes, protection: Protection) -> dict[str, Any]:
    try:
        pairs = parse_qsl(query.decode("ascii"), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InputError("must be percent-encoded UTF-8", field="query") from None
    values: dict[str, Any] = {}
    for name, sent in pairs:
        # The descriptor goes to the Confirmation Service, which must not learn the caller's API key.
        value = digest(sent.encode()) if name in protection.credentials else sent
        if name in protection.repeatable:
            values.setdefault(f"query:{name}", []).append(value)
        elif f"query:{name}" in values:
            # Some frameworks take the first and others the last.
            raise InputError("repeats a parameter that the API does not declare as an array", field="query")
        else:
            values[f"query:{name}"] = value
    return values


def _header_values(headers: Headers, protection: Protection) -> dict[str, Any]:
    names = (name for name in protection.displays if name.startswith("header:"))
    values = {name: _single(headers, name.removeprefix("header:")) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _single(headers: Headers, name: str) -> str | None:
    found = [(key, value) for key, value in headers.items() if header_key(key) == header_key(name)]
    if len(found) > 1 or (found and found[0][0] != name):
        raise InputError("must be sent once, spelt so", field=f"header {name}")
    return found[0][1] if found else None


def _body_values(body: bytes, headers: Headers, protection: Protection) -> dict[str, Any]:
    if not body:
        return {}
    media_type = _media_type(headers, protection)
    try:
        content = ijson.parse(body)
    except LimitError:
        raise
    except InputError as error:
        raise InputError(error.message, field=f"body.{error.field}".rstrip(".")) from error
    if isinstance(content, dict) and content:
        values = {body_name(field): value for field, value in content.items()}
    else:
        values = {WHOLE_BODY: content}
    # The same JSON means one thing as a merge patch and another as a JSON patch.
    return values if media_type == JSON else values | {"header:content-type": media_type}


def _media_type(headers: Headers, protection: Protection) -> str:
    content_type = Message()
    sent = _single(headers, "content-type") or ""
    # Semicolons inside quotes separate nothing, and `get_params` takes quadratic time over them.
    content_type["content-type"] = _QUOTED.sub(lambda quoted: quoted[0].replace(";", ","), sent)
    codings = {value.strip().lower() for value in headers.getlist("content-encoding")}
    if (
        content_type.get_content_type() not in protection.media_types
        or not _is_utf8(content_type)
        or codings - {"identity"}
    ):
        accepted = " or ".join(sorted(protection.media_types))
        raise ProblemError(
            415, "unsupported_body", f"send the body as {accepted}, in UTF-8 and not compressed"
        )
    return content_type.get_content_type()


def _is_utf8(content_type: Message) -> bool:
    try:
        parameters = content_type.get_params([])
    except (TypeError, ValueError):  # Malformed RFC 2231 continuations.
        return False
    return all(str(value).lower() == "utf-8" for name, value in parameters if name.startswith("charset"))
