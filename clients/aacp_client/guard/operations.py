"""The operations that an OpenAPI document describes, and what their `x-aacp` says."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from aacp_client.guard.declaration import EXTENSION, Declaration, DeclarationError, Display, parse_declaration
from aacp_client.guard.document import Node

JSON = "application/json"
VARIABLE = re.compile(r"\{([^{}:]+)(?::([^{}]*))?\}")
"""A path variable, with the converter that Starlette allows after its name."""

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_PLACES = ("path:", "query:", "header:", "body:")


@dataclass(frozen=True)
class Protection:
    """What the guard needs to turn a call into a descriptor."""

    declaration: Declaration
    displays: Mapping[str, Display]
    """`confirm-parameters` under the names that the descriptor uses."""
    media_types: frozenset[str]
    repeatable: frozenset[str]
    """The query parameters that are declared as arrays."""


@dataclass(frozen=True)
class Operation:
    method: str
    template: str
    protection: Protection | None

    def __str__(self) -> str:
        return f"{self.method} {self.template}"


def read_operations(root: Node) -> Iterator[Operation]:
    """Yield each operation once for every base path under which the application may see it."""
    _refuse_stray_extension(root, "the document")
    for template, item in root["paths"].members.items():
        if template.startswith("x-"):
            continue
        if not template.startswith("/"):
            raise DeclarationError(f"the path {template!r} must begin with a slash")
        _refuse_stray_extension(item, template)
        operations = {method.upper(): item[method] for method in _METHODS if method in item.members}
        for method, operation in (operations | item["additionalOperations"].members).items():
            protection = _protection(operation, item, method, template)
            servers = next(
                (node["servers"] for node in (operation, item) if node["servers"].raw), root["servers"]
            )
            for base in _bases(servers):
                yield Operation(method, base + template, protection)
        for name in item.members.keys() - _METHODS:
            _refuse_stray_extension(item[name], f"{name} under {template}")


def body_name(field: str) -> str:
    """Name a body field's parameter, such that no field can pose as a value from another place."""
    return f"body:{field}" if field.startswith(_PLACES) else field


def _refuse_stray_extension(node: Node, where: str, *, allowed: str | None = None) -> None:
    """A misspelt or misplaced declaration would leave its operation open without a word."""
    for name in node.members:
        if name != allowed and re.sub("[^a-z]", "", name.lower()) in ("xaacp", "aacp"):
            raise DeclarationError(f"{name!r} in {where}: it must be spelt {EXTENSION}, inside an operation")


def _protection(operation: Node, item: Node, method: str, template: str) -> Protection | None:
    where = f"{method} {template}"
    _refuse_stray_extension(operation, where, allowed=EXTENSION)
    if EXTENSION not in operation.members:
        return None
    declaration = parse_declaration(operation[EXTENSION].plain(depth=3), where)
    parameters = [*item["parameters"].elements(), *operation["parameters"].elements()]
    query = {str(node["name"].raw): node["schema"] for node in parameters if node["in"].raw == "query"}
    variables = {match[1] for match in VARIABLE.finditer(template)}
    return Protection(
        declaration,
        {
            _placed(name, variables, set(query)): shown
            for name, shown in declaration.confirm_parameters.items()
        },
        _media_types(operation, where),
        frozenset(name for name, schema in query.items() if _is_array(schema)),
    )


def _placed(name: str, variables: set[str], query: set[str]) -> str:
    if name.startswith("header:"):
        return name.lower()
    if name.startswith("body:") and name != "body:":
        return body_name(name.removeprefix("body:"))
    if name in variables:
        return f"path:{name}"
    return f"query:{name}" if name in query else name


def _media_types(operation: Node, where: str) -> frozenset[str]:
    declared = {
        name.partition(";")[0].strip().lower() for name in operation["requestBody"]["content"].members
    }
    if not declared or declared & {"*/*", "application/*"}:
        declared.add(JSON)
    usable = frozenset(name for name in declared if name == JSON or name.endswith("+json"))
    if not usable:
        raise DeclarationError(f"{where} takes no JSON body, and the guard can describe no other kind")
    return usable


def _is_array(schema: Node, depth: int = 4) -> bool:
    kind = schema["type"].raw
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        return True
    choices = (choice for word in ("anyOf", "oneOf", "allOf") for choice in schema[word].elements())
    return depth > 0 and any(_is_array(choice, depth - 1) for choice in choices)


def _bases(servers: Node) -> list[str]:
    """Return every tail of every server's path, since a proxy or `root_path` may have taken the head."""
    bases = {""}
    for server in servers.elements():
        for url in _expansions(server):
            segments = [
                segment for segment in unquote(urlsplit(url).path).split("/") if segment not in ("", ".")
            ]
            bases.update("/" + "/".join(segments[start:]) for start in range(len(segments)))
    return sorted(bases)


def _expansions(server: Node) -> Iterator[str]:
    variables = server["variables"].members
    choices = [variable["enum"].raw or [variable["default"].raw] for variable in variables.values()]
    for values in itertools.product(*choices):
        url = str(server["url"].raw)
        for name, value in zip(variables, values, strict=True):
            url = url.replace(f"{{{name}}}", str(value))
        yield url
