# What tests/run and tests/demo share. They source it from the top of the checkout.

cache=${APIWIRE_LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/apiwire-lab}
python=${PYTHON:-python3}
export LC_ALL=C.UTF-8

fail() {
    echo "$0: $*" >&2
    exit 1
}

can_install_packages() {
    [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null
}

# Installs those of the named Debian packages that are missing, and starts none of their services.
install_packages() (
    missing=''
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || exit 0
    echo "Installing$missing"
    policy=/usr/sbin/policy-rc.d
    trap '[ -e $policy.apiwire ] || [ -L $policy.apiwire ] && mv -f $policy.apiwire $policy || rm -f $policy' EXIT
    trap 'exit 1' HUP INT TERM
    if [ -e $policy ]; then mv $policy $policy.apiwire; fi
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update
    # shellcheck disable=SC2086
    apt-get -qq install --no-install-recommends --no-remove $missing >/dev/null
)

# Puts a virtual environment with the given requirements first on PATH. It is built once for each version of them.
use_environment() {
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "needs Python 3.10 or later; set PYTHON to one"
    key=$({ "$python" -VV; echo "$1"; cat "$1" tests/lab/requirements.txt; } | cksum | cut -d' ' -f1)
    mkdir -p "$cache"
    venv=$(cd "$cache" && pwd)/venv-$key
    (
        flock 9
        [ ! -e "$venv/complete" ] || exit 0
        if ! "$python" -c 'import ensurepip' 2>/dev/null; then
            can_install_packages || fail "needs Python's venv module (on Debian, the package python3-venv)"
            install_packages python3-venv
        fi
        echo "Installing $1 into $venv"
        "$python" -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$1"
        touch "$venv/complete"
    ) 9>"$venv.lock"
    export PATH="$venv/bin:$PATH"
}
