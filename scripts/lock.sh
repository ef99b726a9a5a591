#!/bin/sh
# Writes the hash-locked requirements. Pins that still fit are kept; pass --upgrade to renew them.
# uv.lock is not used, because it records the registry's host.
set -eu
cd "$(dirname "$0")/.."

compile() {
    .venv/bin/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate "$@"
}

compile "$@" pyproject.toml --all-extras -o requirements/dev.txt
compile "$@" pyproject.toml --extra postgres --extra confirm -c requirements/dev.txt -o requirements/runtime.txt
compile "$@" --group build -c requirements/dev.txt -o requirements/build.txt
