# shellcheck shell=bash
# What the scripts that build guests share.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/rackboot/rack

# cached NAME FUNCTION INPUT...: prints the directory that FUNCTION filled as $out, with $work for
# scratch. It runs again only when an input changes: a file's contents, or a directory's name.
cached() {
    local name=$1 build=$2 input built
    shift 2
    built=$cache/$name-$(for input; do [[ -f $input ]] && cat "$input" || echo "$input"; done | sha256sum | cut -c1-12)
    mkdir -p "$cache"
    exec 9>"$cache/$name.lock"
    flock 9
    if [[ ! -d $built ]]; then
        work=$(mktemp -d "$cache/building.XXXXXX")
        trap 'rm -rf "$work"' EXIT
        out=$work/out
        mkdir "$out"
        "$build" >&2 9>&-
        mv "$out" "$built"
    fi
    echo "$built"
}

# The Debian mirror that this machine already uses.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands this, not the shell
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' ||
        { echo "this comes from Debian 13, and apt has no Debian mirror here" >&2; return 1; }
}
