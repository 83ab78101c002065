# shellcheck shell=bash
# What the scripts share. Source it; it moves to the root of the checkout.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit 1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rackboot
PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:/sbin

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$*"
    exit 1
}

# install_packages PACKAGE...: installs the Debian packages that are missing.
# Where it cannot, it names them and returns 1.
install_packages() {
    local package missing=() as_root=()
    if ! command -v apt-get >/dev/null; then
        say "Without apt, nothing is installed for you. Have your system's versions of: $*"
        return 0
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        as_root=(sudo)
        if ! sudo -n true 2>/dev/null && ! { [[ -t 0 ]] && sudo -v; }; then
            say "As root, run: apt-get install ${missing[*]}"
            return 1
        fi
    fi
    say "Installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3)
    "${apt[@]}" update || say "apt could not refresh every list; trying with those that it has."
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# install_python PACKAGE...: installs Python peers in a virtual environment outside the tree.
install_python() {
    local venv=$cache/venv
    (($#)) || return 0
    [[ $(cat "$venv/installed" 2>/dev/null) != "$*" ]] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    say "Installing $* in $venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
    echo "$*" >"$venv/installed"
}

# install_conda PACKAGE...: installs programs from conda-forge outside the tree.
install_conda() {
    local prefix=$cache/conda installer
    (($#)) || return 0
    [[ $(cat "$prefix/installed" 2>/dev/null) != "$*" ]] || return 0
    if ! installer=$(type -P micromamba || type -P mamba || type -P conda); then
        say "Without micromamba or conda, have your system's versions of: $*"
        return 0
    fi
    say "Installing $* in $prefix"
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >/dev/null
    echo "$*" >"$prefix/installed"
}

# install_node PACKAGE...: installs JavaScript's linters outside the tree.
install_node() {
    local prefix=$cache/node
    (($#)) || return 0
    [[ $(cat "$prefix/installed" 2>/dev/null) != "$*" ]] || return 0
    type -P npm >/dev/null || die "npm is missing; install Node.js 20 or later."
    say "Installing $* in $prefix"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$prefix" "$@"
    echo "$*" >"$prefix/installed"
}

# The test runner: conda-forge's build if that can be had, or else one built here.
require_nextest() {
    local prefix=$cache/nextest installer
    PATH=$PATH:$prefix/bin
    ! cargo nextest show-config version >/dev/null 2>&1 || return 0
    say "Installing cargo-nextest in $prefix"
    PATH=$prefix/bin:$PATH
    if installer=$(type -P micromamba || type -P mamba || type -P conda); then
        rm -rf "$prefix"
        "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge cargo-nextest >/dev/null
    else
        cargo install --locked --quiet --root "$prefix" cargo-nextest
    fi
}

# Rust, and the C compiler that SQLite and ring need.
require_toolchain() {
    command -v cargo >/dev/null || die "cargo is missing; install Rust 1.95 or later with rustup."
    command -v cc >/dev/null || install_packages gcc libc6-dev || exit 1
}
