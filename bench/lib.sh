# shellcheck shell=bash disable=SC2154 # each row sets rackboot and dir
# What the rows that boot a guest share.

# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

median() { sort -n | awk '{ all[NR] = $1 } END { print (all[int((NR + 1) / 2)] + all[int(NR / 2) + 1]) / 2 }'; }

# at_most WHAT OURS THEIRS TARGET
at_most() {
    awk -v what="$1" -v ours="$2" -v theirs="$3" -v most="$4" 'BEGIN {
        printf "  %s %s: %.3f, for at most %s\n", ours <= most * theirs ? "met:    " : "MISSED: ", what, ours / theirs, most }'
}

hold_rack() {
    coproc rack { tests/rack/rack hold "$dir"; }
    # shellcheck disable=SC2034 # the trap closes it, which ends the rack
    hold=${rack[1]}
    trap 'kill "${server:-}" 2>/dev/null || true; exec {hold}>&-; wait' EXIT
    read -r -u "${rack[0]}" _
}

# serve FLAG...
serve() {
    tests/rack/rack enter "$dir" "$rackboot" serve --address 10.77.0.1:8080 --dhcp server --dhcp-interface rack "$@" >"$dir/log" 2>&1 &
    server=$!
    until grep -qs 'INFO ready' "$dir/log"; do kill -0 $server && sleep 0.1; done
}
