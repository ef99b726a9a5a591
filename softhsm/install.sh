#!/bin/sh
# Installs SoftHSM 2 on Debian or Ubuntu, unless it is there already.
set -eu
command -v softhsm2-util >/dev/null || exec "$(dirname "$0")/../scripts/apt-install.sh" softhsm2
