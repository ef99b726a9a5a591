#!/bin/sh
# Starts a development service, signs and verifies with the command line, checks each result and stops.
set -eu
PATH=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin:$PATH

work=$(mktemp -d) service=
clean_up() {
    if [ -n "$service" ] && kill "$service" 2>/dev/null; then wait "$service" || true; fi
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' HUP INT TERM
cd "$work"
export AACP_SIGNER_PROFILE=dev/profile.toml XDG_STATE_HOME="$work/state"

step() { printf '\n== %s\n' "$1"; }
fail() { echo "The demo failed: $1" >&2; exit 1; }
show() { echo "\$ aacp-signer $*" >&3; aacp-signer "$@"; }
exec 3>&1

# decide NAME DECISION: asks for a confirmation of flight.json and has the decision signed.
decide() {
    show request flight.json --audience travel-agent --subject alice >"$1.request"
    show sign --request "$1.request" --descriptor flight.json --decision "$2" --method passkey --loa 3 >"$1.jws"
    echo "$(cut -c -72 "$1.jws")..."
}

# expect OUTCOME NAME DESCRIPTOR
expect() {
    status=0
    show verify "$2.jws" --request "$2.request" --descriptor "$3" --audience travel-agent \
        --replay-db replay.db >outcome.txt 2>reason.txt || status=$?
    cat outcome.txt
    sed 's/^Error: /  because /' reason.txt
    read -r outcome _ <outcome.txt || true
    [ "${outcome%:}" = "$1" ] || fail "the outcome should have been $1"
    case $1:$status in
    verified:0) ;;
    verified:* | *:0) fail "verify printed $1 but exited with $status" ;;
    esac
}

step "Start the service, with new keys in a SoftHSM token"
aacp-signer dev --dir dev --port 0 --http-port 0 --ops-port 0 >service.log 2>&1 &
service=$!
tries=0
until [ -e dev/profile.toml ]; do
    tries=$((tries + 1))
    if [ $tries -gt 600 ] || ! kill -0 $service 2>/dev/null; then
        cat service.log >&2
        fail "the service did not start"
    fi
    sleep 0.1
done
show keys list

step "The action: an agent wants to book a flight"
tee flight.json <<'JSON'
{"type": "flight_booking", "actions": ["book"], "effect": "financial", "reversible": false,
 "parameters": {
   "flight": {"value": "XY42", "confirm": true, "render": {"label": "Flight"}},
   "price": {"value": "USD 412.00", "confirm": true, "render": {"label": "Total price"}}}}
JSON
sed 's/412.00/4120.00/' flight.json >dearer-flight.json

step "The user confirms"
decide yes confirmed

step "An altered action, at ten times the price, is refused"
expect mismatched yes dearer-flight.json

step "The action that the user saw is verified"
expect verified yes flight.json

step "The same evidence a second time is refused"
expect replay yes flight.json

step "The user denies another request, and the denial is signed too"
decide no denied
expect denied no flight.json

step "Stop the service"
kill $service
wait $service || { cat service.log >&2; fail "the service did not stop cleanly"; }
service=
echo "Every result was as expected."
