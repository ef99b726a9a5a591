"""Reading an OpenAPI document, in JSON or YAML, and following its references."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from aacp_client.guard.declaration import DeclarationError

_MAX_REFERENCES = 32


@dataclass(frozen=True)
class Source:
    """One file of a description. All files of one description share `loaded`."""

    content: Any
    path: Path | None
    loaded: dict[Path, "Source"]

    def follow(self, reference: Any) -> "Node":
        url = urlsplit(str(reference))
        if url.scheme or url.netloc or (url.path and self.path is None):
            raise DeclarationError(f"cannot follow $ref {reference!r}: bundle it into the OpenAPI document")
        source = _load(self.path.parent / unquote(url.path), self.loaded) if self.path and url.path else self
        value = source.content
        try:
            for token in unquote(url.fragment).split("/")[1:]:
                key = token.replace("~1", "/").replace("~0", "~")
                value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            raise DeclarationError(f"$ref {reference!r} points at nothing") from None
        return Node(value, source)


@dataclass(frozen=True)
class Node:
    """A place in a description. A `$ref` is followed when the place is read, and its siblings win."""

    raw: Any
    source: Source

    @cached_property
    def members(self) -> dict[str, "Node"]:
        members: dict[str, Node] = {}
        node = self
        for _ in range(_MAX_REFERENCES):
            if not isinstance(node.raw, Mapping):
                return members
            own = {str(name): Node(value, node.source) for name, value in node.raw.items() if name != "$ref"}
            members = own | members
            if "$ref" not in node.raw:
                return members
            node = node.source.follow(node.raw["$ref"])
        raise DeclarationError(f"$ref {self.raw['$ref']!r} leads in a circle")

    def __getitem__(self, name: str) -> "Node":
        return self.members.get(name) or Node(None, self.source)

    def elements(self) -> Iterator["Node"]:
        return (Node(item, self.source) for item in (self.raw if isinstance(self.raw, list) else ()))

    def plain(self, depth: int) -> Any:
        """Return the value, with references followed down to `depth` levels of objects."""
        if depth == 0 or not isinstance(self.raw, Mapping):
            return self.raw
        return {name: member.plain(depth - 1) for name, member in self.members.items()}


def open_document(document: Path | Mapping[str, Any]) -> Node:
    source = _load(document, {}) if isinstance(document, Path) else Source(document, None, {})
    return Node(source.content, source)


def _load(path: Path, loaded: dict[Path, Source]) -> Source:
    path = path.resolve()
    if path not in loaded:
        try:
            text = path.read_bytes().decode("utf-8-sig")
            if path.suffix.lower() == ".json":
                content = json.loads(text, object_pairs_hook=_unique)
            else:
                content = _read_yaml(text)
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise DeclarationError(f"cannot read {path}: {error}") from error
        loaded[path] = Source(content, path, loaded)
    return loaded[path]


def _read_yaml(text: str) -> Any:
    if yaml.__with_libyaml__:
        # libyaml refuses a few things that PyYAML reads, such as a tab that begins a block of text.
        with suppress(yaml.YAMLError):
            return yaml.load(text, _LibyamlLoader)
    return yaml.load(text, _UniqueKeyLoader)


def _unique(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, since the second copy of a path would drop the first one's `x-aacp`."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"the key {name!r} appears twice in one object")
        members[name] = value
    return members


class _UniqueKeyLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        for key, _ in node.value:
            # OpenAPI keys are text, but YAML 1.1 would read a field called `no` or `on` as a boolean.
            if key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        _unique([(str(key.value), value) for key, value in node.value if key.value != "<<"])
        return node


class _LibyamlLoader(_UniqueKeyLoader):
    """Takes only the events from libyaml, whose own composer would skip `compose_mapping_node`."""

    def __init__(self, text: str) -> None:
        super().__init__("")
        parser = yaml.CSafeLoader(text)
        for name in ("check_event", "peek_event", "get_event"):
            setattr(self, name, getattr(parser, name))


# OpenAPI's YAML has only JSON's types. PyYAML would fail on `example: 0000-00-00` and `enum: [=, <<]`.
for _tag in ("timestamp", "value", "merge"):
    _UniqueKeyLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
