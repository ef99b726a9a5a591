#!/bin/sh
# Installs the independent verifiers that tests/interop runs, under build/oracles, if they are missing.
# cwt needs cbor2 5 and the service needs cbor2 6, so it cannot live in .venv.
set -eu
cd "$(dirname "$0")/.."

JOSE=6.3.1 CWT=3.3.0 CBOR2=5.9.0
root=$PWD/build/oracles

# The versions are written last, so an interrupted or outdated install is made again.
installed() { [ "$(cat "$root/$1/versions" 2>/dev/null)" = "$2" ]; }

if ! installed cwt "$CWT $CBOR2"; then
    rm -rf "$root/cwt"
    .venv/bin/uv pip install --quiet --python .venv/bin/python --target "$root/cwt" "cwt==$CWT" "cbor2==$CBOR2"
    echo "$CWT $CBOR2" >"$root/cwt/versions"
fi

if ! command -v npm >/dev/null; then
    echo "npm is not installed, so the test with npm's jose will be skipped." >&2
elif ! installed jose "$JOSE"; then
    rm -rf "$root/jose"
    mkdir -p "$root/jose"
    npm install --silent --no-audit --no-fund --no-save --ignore-scripts --prefix "$root/jose" "jose@$JOSE"
    echo "$JOSE" >"$root/jose/versions"
fi
