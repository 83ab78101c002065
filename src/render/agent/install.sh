#!/bin/sh
# Installs the rackboot agent under the directory $1. With none, it starts it on this system.
set -eu
root=${1-}
units=$root/etc/systemd/system
umask 022
mkdir -p "$root/etc/rackboot" "$units/multi-user.target.wants"
cat >"$units/rackboot-agent.service" <<'END_OF_FILE'
@UNIT@
END_OF_FILE
ln -sf ../rackboot-agent.service "$units/multi-user.target.wants/rackboot-agent.service"
cat >"$root/etc/rackboot/start-agent" <<'END_OF_FILE'
@START@
END_OF_FILE
umask 077
cat >"$root/etc/rackboot/agent.json.new" <<'END_OF_FILE'
@CONFIG@
END_OF_FILE
mv "$root/etc/rackboot/agent.json.new" "$root/etc/rackboot/agent.json"
if [ -z "$root" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl --no-block restart rackboot-agent.service
fi
