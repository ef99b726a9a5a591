"""The values that an operation takes, and which of them a name in `confirm-parameters` means."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from aacp_client.guard.declaration import DeclarationError
from aacp_client.guard.document import Node

WHOLE_BODY = "body:"

_PLACES = ("path:", "query:", "header:", WHOLE_BODY)
_COMPOSITION_DEPTH = 4
_OPEN_ENDED = ("additionalProperties", "patternProperties", "unevaluatedProperties", "discriminator")


@dataclass(frozen=True)
class Inputs:
    where: str
    variables: frozenset[str]
    query: Mapping[str, Node]
    headers: frozenset[str]
    fields: frozenset[str] | None
    """The body's top-level fields, or None if the document does not list them all."""

    def placed(self, name: str) -> str:
        """Return the descriptor's name for a key of `confirm-parameters`."""
        if name.startswith("header:"):
            return name.lower()
        if name.startswith(WHOLE_BODY) and name != WHOLE_BODY:
            return body_name(name.removeprefix(WHOLE_BODY))
        if name.removeprefix("path:") in self.variables:
            return f"path:{name.removeprefix('path:')}"
        if name in self.query:
            return f"query:{name}"
        if name.startswith(("query:", WHOLE_BODY)) or name in (self.fields or ()):
            return name
        for header in self.headers:
            if header_key(header) == header_key(name):
                return f"header:{header.lower()}"
        if self.fields is None and not name.startswith("path:"):
            return name
        raise self._unknown(name)

    def _unknown(self, name: str) -> DeclarationError:
        """The user would read "not given" beside the label, and the real value would go unmasked."""
        known = ", ".join(sorted({*self.variables, *self.query, *self.headers, *(self.fields or ())}))
        return DeclarationError(
            f"confirm-parameters of {self.where} names {name!r}, which the operation does not take"
            f" (it takes: {known or 'no named value'}). Name a top-level field as it is sent,"
            " body:NAME for one that the schema leaves out, or body: for a body that is not an object"
        )


def read_inputs(operation: Node, item: Node, variables: frozenset[str], where: str) -> Inputs:
    parameters = [*item["parameters"].elements(), *operation["parameters"].elements()]
    return Inputs(
        where,
        variables,
        {str(node["name"].raw): node["schema"] for node in parameters if node["in"].raw == "query"},
        frozenset(str(node["name"].raw) for node in parameters if node["in"].raw == "header"),
        _fields(operation["requestBody"]["content"]),
    )


def body_name(field: str) -> str:
    """Name a body field's parameter, such that no field can pose as a value from another place."""
    return f"{WHOLE_BODY}{field}" if field.startswith(_PLACES) else field


def header_key(name: str) -> str:
    """A WSGI bridge reads `x_account` as `X-Account`, and FastAPI names a header after its argument."""
    return name.lower().replace("_", "-")


def is_array(schema: Node) -> bool:
    kinds = (part["type"].raw for part in _parts(schema))
    return any(kind == "array" or (isinstance(kind, list) and "array" in kind) for kind in kinds)


def _fields(content: Node) -> frozenset[str] | None:
    try:
        schemas = [media["schema"] for media in content.members.values()]
        parts = [part for schema in schemas for part in _parts(schema)]
        if any(part[word].raw not in (None, False) for part in parts for word in _OPEN_ENDED):
            return None
        fields = frozenset(name for part in parts for name in part["properties"].members)
        return fields if fields or any(map(is_array, schemas)) else None
    except DeclarationError:
        # A schema that is out of reach leaves no operation open.
        return None


def _parts(schema: Node, depth: int = _COMPOSITION_DEPTH) -> Iterator[Node]:
    """Yield the schema and those of which it is composed."""
    yield schema
    for word in ("anyOf", "oneOf", "allOf") if depth else ():
        for part in schema[word].elements():
            yield from _parts(part, depth - 1)
