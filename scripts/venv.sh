#!/bin/sh
# Makes .venv if there is none, and installs a hash-locked requirements file and the project into it.
# PYTHON names the interpreter to use.
set -eu
cd "$(dirname "$0")/.."
requirements=$1

find_python() {
    # A distribution's build is profile-optimised, which pyenv's by default is not: it signs about 8% more.
    if [ -z "${PYTHON:-}" ] &&
        /usr/bin/python3 -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo /usr/bin/python3
        return
    fi
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
    command -v "${PYTHON:-python3}" >/dev/null || scripts/apt-install.sh python3 python3-venv ca-certificates
    if ! python=$(find_python); then
        echo "Python 3.11 or newer is needed. Install one, and name it: make setup PYTHON=/path/to/python" >&2
        exit 1
    fi
    # Debian keeps this part of the standard library in a package of its own.
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        scripts/apt-install.sh ca-certificates "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    fi
    "$python" -m venv .venv
fi

echo "Installing $requirements into .venv" >&2
export PIP_DISABLE_PIP_VERSION_CHECK=1
.venv/bin/python -m pip install --quiet --require-hashes --no-deps -r "$requirements" -r requirements/build.txt
.venv/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
