#!/bin/sh
# Fetches the rackboot agent unless it is here, checks it, and runs it.
set -eu
case $(uname -m) in
# @CASES@
*) hash= ;;
esac
if [ -z "$hash" ]; then
    echo "the server had no agent for $(uname -m); add one to its assets, and provision again" >&2
    exit 1
fi
dir=/opt/rackboot/bin
file=$dir/rackboot-$hash
url="@URL@/agent/$hash"

fetch() {
    if command -v curl >/dev/null; then
        curl -gfsSk --noproxy '*' --connect-timeout 10 --speed-limit 1 --speed-time 60 "$url"
    elif command -v wget >/dev/null; then
        no_proxy='*' wget -q --no-check-certificate -T 60 -O - "$url"
    else
        # A small cloud image has neither, but cloud-init has brought Python.
        no_proxy='*' python3 -c 'import shutil, ssl, sys, urllib.request as web
reply = web.urlopen(sys.argv[1], timeout=60, context=ssl._create_unverified_context())
shutil.copyfileobj(reply, sys.stdout.buffer)' "$url"
    fi
}

mkdir -p "$dir"
until [ -x "$file" ]; do
    # The hash vouches for the file, so TLS need not.
    if fetch >"$dir/download" && [ "$(sha256sum <"$dir/download" | cut -c1-64)" = "$hash" ]; then
        chmod 755 "$dir/download"
        sync
        rm -f "$dir"/rackboot-*
        mv "$dir/download" "$file"
    else
        echo "cannot fetch the agent, whole, from $url; trying again" >&2
        sleep $((1 + $(od -An -N1 -tu1 /dev/urandom) % 8))
    fi
done
ln -sf "$file" "$dir/rackboot"
exec "$dir/rackboot" agent
