#!/bin/sh
# Generates the Python stubs of every .proto file. With --check, fails if the committed ones differ.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/.venv/bin:$PWD/build/tools/bin:$PATH
package=aacp_protocol/v1

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
python -m grpc_tools.protoc -I proto --python_out="$fresh" --grpc_python_out="$fresh" \
    --mypy_out=quiet:"$fresh" --mypy_grpc_out=quiet:"$fresh" proto/$package/*.proto

if [ "${1:-}" != --check ]; then
    cp "$fresh/$package"/* proto/$package/
    exit
fi

if ! diff -rq -x '*.proto' -x __init__.py -x __pycache__ proto/$package "$fresh/$package"; then
    echo "The stubs do not match the .proto files. Run: make stubs" >&2
    exit 1
fi
if command -v buf >/dev/null; then
    cd proto
    buf lint --config '{"version": "v2", "lint": {"use": ["STANDARD", "COMMENTS"]}}'
else
    echo "buf is not installed, so the .proto files were not linted." >&2
fi
