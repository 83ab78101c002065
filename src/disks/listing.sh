#!/bin/sh
# Sends this machine's disks to rackboot, and prints the one to install on. It writes no disk.
# The argument is the boot's URL. If no disk can be chosen, it says why, and fails.
set -eu

list() {
    for disk in /sys/block/*; do
        [ -e "$disk/device" ] || continue
        echo "disk ${disk##*/} $(readlink -f "$disk")"
        # shellcheck disable=SC2043 # the server fills this in
        for file in @ATTRIBUTES@; do
            [ ! -f "$disk/$file" ] || echo "file $file $(base64 <"$disk/$file" 2>/dev/null | tr -d '\n')"
        done
    done
    for link in /dev/disk/by-id/* /dev/disk/by-path/*; do
        case $link in
        *-part[0-9]* | *'*') ;;
        *) echo "link $link $(readlink -f "$link")" ;;
        esac
    done
    for controller in /sys/bus/pci/devices/*; do
        [ ! -e "$controller/driver" ] || continue
        case $(cat "$controller/class" 2>/dev/null) in
        0x01*) echo "orphan ${controller##*/} -" ;;
        esac
    done
}

# A slow controller could leave the wrong disk as the only one, so the list must stand still first.
before='' still=0 tries=0
while [ $still -lt 3 ] && [ $((tries += 1)) -le 120 ]; do
    now=$(echo /sys/block/*)
    if [ "$now" = "$before" ]; then still=$((still + 1)); else still=0; fi
    before=$now
    sleep 1
done
! command -v udevadm >/dev/null || udevadm settle || true

listing=${TMPDIR:-/tmp}/rackboot-disks.$$
list >"$listing"
if command -v curl >/dev/null; then
    answer=$(curl -gfsS --retry 100 --retry-delay 3 --retry-connrefused --data-binary "@$listing" "$1/disk")
else
    answer=$(wget -q -O - --post-file "$listing" "$1/disk")
fi
rm -f "$listing"
case $answer in
'disk '*) printf '%s\n' "${answer#disk }" ;;
*) printf '%s\n' "$answer" >&2 && exit 1 ;;
esac
