#!/bin/sh
set -eu
root=${1:-}
units=$root/etc/systemd/system
umask 022
mkdir -p "$root/etc/systemd/network" "$units/multi-user.target.wants" "$units/network-online.target.wants"
# @FILES@
ln -sf /lib/systemd/system/systemd-networkd.service "$units/multi-user.target.wants/"
ln -sf /lib/systemd/system/systemd-networkd-wait-online.service "$units/network-online.target.wants/"
# ifupdown would go on with the installer's settings.
ln -sf /dev/null "$units/networking.service"
ln -sf /dev/null "$units/ifup@.service"
# A link belongs to systemd-resolved, which hears of the name servers from networkd.
if [ ! -L "$root/etc/resolv.conf" ]; then
    : @RESOLVER@
fi
