#!/bin/sh
# Installs the programs that the tests ("test") or the benchmark ("bench") drive, if they are missing.
# Debian's packages go into the system, conda-forge's into build/tools.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/build/tools/bin:$PATH

debian= conda=

# has PROGRAM-OR-FILE...: whether any of them is there.
has() {
    for thing; do
        if command -v "$thing" >/dev/null || { [ "${thing#/}" != "$thing" ] && [ -e "$thing" ]; }; then
            return 0
        fi
    done
    return 1
}

# from_debian PACKAGE PROGRAM-OR-FILE..., from_conda PACKAGE PROGRAM...
from_debian() { package=$1; shift; has "$@" || debian="$debian $package"; }
from_conda() { package=$1; shift; has "$@" || conda="$conda $package"; }

from_debian postgresql initdb /usr/lib/postgresql/*/bin/initdb
case ${1:-} in
test)
    from_debian git git
    from_debian p11-kit p11-kit
    from_debian p11-kit-modules /usr/lib/*/pkcs11/p11-kit-client.so /usr/lib64/pkcs11/p11-kit-client.so
    from_debian libnss3-tools certutil
    from_debian libfaketime /usr/lib/*/faketime/libfaketimeMT.so.1 /usr/lib64/faketime/libfaketimeMT.so.1
    from_debian prometheus promtool
    from_debian nodejs node
    from_debian npm npm
    from_debian systemd systemd-analyze
    if grep -qs '^ID.*ubuntu' /etc/os-release; then
        # Ubuntu's package only installs a snap, and with it the snapd service.
        has chromium || echo "The browser tests will be skipped. To run them: sudo snap install chromium" >&2
    else
        from_debian chromium chromium
    fi
    from_conda grpcurl grpcurl
    from_conda buf buf
    from_conda kubernetes-helm helm
    from_conda docker-compose docker-compose
    ;;
bench)
    from_debian nghttp2-client h2load
    from_debian gcc cc
    from_debian libc6-dev /usr/include/dlfcn.h
    from_debian libnghttp2-dev /usr/include/nghttp2/nghttp2.h
    from_debian libssl-dev /usr/include/openssl/ssl.h
    from_debian libp11-kit-dev /usr/include/p11-kit-1/p11-kit/pkcs11.h
    from_conda vault vault
    ;;
*)
    echo "usage: $0 test|bench" >&2
    exit 2
    ;;
esac

if has apt-get; then
    scripts/apt-install.sh $debian
elif [ -n "$debian" ]; then
    echo "Not installed (Debian's names):$debian. What needs them will be skipped; see docs/install.md." >&2
fi

[ -n "$conda" ] || exit 0
if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Not installed, for want of micromamba or conda:$conda. What needs them will be skipped." >&2
    exit 0
fi
# One prefix each, with only the program linked into bin/, so that nothing else shadows the system's.
mkdir -p build/tools/bin
for package in $conda; do
    echo "Installing $package from conda-forge" >&2
    prefix=build/tools/conda/$package program=${package#kubernetes-}
    rm -rf "$prefix"
    if "$installer" create --quiet --yes --prefix "$PWD/$prefix" --override-channels -c conda-forge "$package" >/dev/null; then
        ln -sf "../conda/$package/bin/$program" build/tools/bin/
    else
        echo "$package could not be installed. What needs it will be skipped." >&2
    fi
done
