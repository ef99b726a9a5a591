"""The operations that an OpenAPI document describes, and what their `x-aacp` says."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from aacp_client.guard.declaration import EXTENSION, Declaration, DeclarationError, Display, parse_declaration
from aacp_client.guard.document import Node
from aacp_client.guard.inputs import is_array, read_inputs

JSON = "application/json"
VARIABLE = re.compile(r"\{([^{}:]+)(?::([^{}]*))?\}")
"""A path variable, with the converter that Starlette allows after its name."""

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")


@dataclass(frozen=True)
class Protection:
    """What the guard needs to turn a call into a descriptor."""

    declaration: Declaration
    displays: Mapping[str, Display]
    """`confirm-parameters` under the names that the descriptor uses."""
    media_types: frozenset[str]
    repeatable: frozenset[str]
    """The query parameters that are declared as arrays."""
    credentials: frozenset[str]
    """The query parameters that are declared as API keys."""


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
            protection = _protection(root, item, operation, method, template)
            servers = next(
                (node["servers"] for node in (operation, item) if node["servers"].raw), root["servers"]
            )
            for base in _bases(servers):
                yield Operation(method, base + template, protection)
        for name in item.members.keys() - _METHODS:
            _refuse_stray_extension(item[name], f"{name} under {template}")


def _refuse_stray_extension(node: Node, where: str, *, allowed: str | None = None) -> None:
    """A misspelt or misplaced declaration would leave its operation open without a word."""
    for name in node.members:
        if name != allowed and re.sub("[^a-z]", "", name.lower()) in ("xaacp", "aacp"):
            raise DeclarationError(f"{name!r} in {where}: it must be spelt {EXTENSION}, inside an operation")


def _protection(root: Node, item: Node, operation: Node, method: str, template: str) -> Protection | None:
    where = f"{method} {template}"
    _refuse_stray_extension(operation, where, allowed=EXTENSION)
    if EXTENSION not in operation.members:
        return None
    declaration = parse_declaration(operation[EXTENSION].plain(depth=3), where)
    inputs = read_inputs(operation, item, frozenset(match[1] for match in VARIABLE.finditer(template)), where)
    return Protection(
        declaration,
        {inputs.placed(name): shown for name, shown in declaration.confirm_parameters.items()},
        _media_types(operation, where),
        frozenset(name for name, schema in inputs.query.items() if is_array(schema)),
        _query_credentials(root, operation),
    )


def _query_credentials(root: Node, operation: Node) -> frozenset[str]:
    security = (operation if "security" in operation.members else root)["security"]
    names = (name for requirement in security.elements() for name in requirement.members)
    schemes = (root["components"]["securitySchemes"][name] for name in names)
    return frozenset(str(scheme["name"].raw) for scheme in schemes if scheme["in"].raw == "query")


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
