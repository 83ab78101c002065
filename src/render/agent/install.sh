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
# A config with no enrolment token must not replace one that the agent has yet to use.
if grep -q '"credential"' "$root/etc/rackboot/agent.json.new" || [ ! -e "$root/etc/rackboot/agent.json" ]; then
    mv "$root/etc/rackboot/agent.json.new" "$root/etc/rackboot/agent.json"
fi
rm -f "$root/etc/rackboot/agent.json.new"
if [ -z "$root" ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl --no-block restart rackboot-agent.service
fi
