#!/bin/sh
# Installs Debian packages, as root or through sudo, and leaves no new service running or enabled.
set -eu
[ $# -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Missing: $* (Debian's names). docs/install.md says how to get them on this system." >&2
    exit 1
fi
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "Missing: $*. There is no sudo, so run as root: $0 $*" >&2
        exit 1
    fi
    echo "Installing with sudo: $*" >&2
    exec sudo "$0" "$@"
fi

# Debian starts a server as soon as it is installed, unless this file forbids it.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod +x $policy
fi

new_services=
for service in postgresql prometheus; do
    [ -e "/etc/init.d/$service" ] || new_services="$new_services $service"
done

echo "Installing $*" >&2
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
apt-get update -qq || echo "Some package lists could not be updated; trying with those at hand." >&2
apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >/dev/null

# The tests start servers of their own, so these must not come up at the next boot either.
for service in $new_services; do
    [ -e "/etc/init.d/$service" ] || continue
    update-rc.d "$service" disable
    if [ -d /run/systemd/system ]; then
        systemctl disable --quiet --now "$service"
    fi
done
