#!/bin/sh
# The simulator's chassis: each setting is a file in its working directory.
# It is called with "get NAME..." or "set NAME VALUE...".
verb=$1
shift
while [ $# -gt 0 ]; do
    if [ "$verb" = get ]; then
        echo "$1:$(cat "$1")"
        shift
    else
        echo "$2" >"$1"
        shift 2
    fi
done
