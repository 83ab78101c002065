#!/bin/bash
# The steps that every installer needs around it.
set -o pipefail

boot_url={{quote .rackboot.boot_url}}

call() { curl -gfsS --retry 1000 --retry-delay 3 --retry-connrefused "$@"; }

fail() { echo "$1" >&2 && return 1; }

# Sets $disk to the one that the machine's disk selector means. If there is none, or more than one,
# rackboot ends the provision and lists the disks.
choose_disk() {
    disk=$(sh -c "$(base64 -d <<<'{{b64enc .rackboot.disk_script}}')" choose-disk "$boot_url")
}

# Posts the last lines of its input.
report_failure() {
    local reason
    reason=$(sed 's/^[[:space:]]*//; /^$/d' | tail -n 5 | paste -sd' ' | tail -c 800)
    call --data-raw "${reason:-it printed nothing}" "$boot_url/failed"
}

# The profile's console= arguments, one a line.
consoles() { tr ' ' '\n' </proc/cmdline | grep -Ex 'console=[[:alnum:],._/:-]+'; }

# partition COLUMN VALUE: the partition of the disk for which lsblk gives that.
partition() {
    udevadm settle
    lsblk -nrpo "NAME,$1" "$disk" | grep -m1 " $2\$" | cut -d' ' -f1 | grep .
}

# Ends every use of a device: first what is stacked on it, and then its own. It erases nothing.
release() {
    local name=$1 sys=/sys/class/block/$1 above
    for above in "$sys/$name"*/ "$sys"/holders/*; do
        [[ ! -e $above ]] || release "$(basename "$above")"
    done
    if grep -q "^/dev/$name " /proc/swaps; then swapoff "/dev/$name"; fi
    if findmnt --source "/dev/$name" >/dev/null; then umount --all-targets "/dev/$name"; fi
    if [[ $name == "$top" ]]; then
        return # The disk itself may be a multipath device or an array.
    elif [[ -d $sys/dm ]]; then
        dmsetup remove --retry "$(<"$sys/dm/name")"
    elif [[ -d $sys/md ]]; then
        mdadm --quiet --stop "/dev/$name"
    fi
}

# Frees the disk of LVM, RAID and swap, and erases their signatures on it. A volume group or an array
# that reaches onto other disks loses this member, and those disks keep their data.
clear_disk() {
    local top parts said
    udevadm settle
    if [[ ! -b $disk || $(lsblk -ndo TYPE "$disk") == part ]]; then
        fail "$disk is not a whole disk; set disk to one of: $(lsblk -ndpo NAME,TYPE | sed -n 's/ *disk$//p' | paste -sd' ')"
        return
    fi
    top=$(basename "$(realpath "$disk")")
    lsblk -nro PARTUUID "$disk" | grep -E '.{36}' | while read -r uuid; do remove_boot_entries ",GPT,$uuid,"; done
    # udev may start an array again until its signature is gone.
    for _ in 1 2 3 4 5; do
        release "$top"
        mapfile -t parts < <(compgen -G "/sys/class/block/$top/$top*" | sed 's|.*/|/dev/|')
        said=$(wipefs --all "${parts[@]}" "$disk" 2>&1 >/dev/null) && udevadm settle && return
        sleep 1
    done
    fail "cannot free $disk: $said"
}

# remove_boot_entries TEXT: those UEFI entries whose line in efibootmgr's list holds it.
remove_boot_entries() {
    [[ -d /sys/firmware/efi ]] || return 0
    efibootmgr --verbose | grep -aiF -- "$1" | sed -nE 's/^Boot([0-9A-F]{4}).*/\1/p' |
        while read -r number; do efibootmgr --quiet --delete-bootnum --bootnum "$number"; done
}

# add_boot_entry LABEL LOADER: for firmware that does not look for a loader by itself. The entry goes first,
# or second on a machine that boots from the network first, since it may have no other way to be reinstalled.
add_boot_entry() {
    local esp current order
    [[ -d /sys/firmware/efi ]] || return 0
    remove_boot_entries "* $1"$'\t'
    current=$(efibootmgr | sed -n 's/^BootCurrent: //p')
    if ! esp=$(partition PARTTYPE c12a7328-f81f-11d2-ba4b-00a0c93ec93b) ||
        ! efibootmgr --quiet --create --disk "$disk" --part "$(<"/sys/class/block/${esp##*/}/partition")" \
            --label "$1" --loader "$2"; then
        echo "no boot entry was made, so the firmware must find $disk by itself" >&2
        return 0
    fi
    order=$(efibootmgr | sed -n 's/^BootOrder: //p')
    [[ ${order:5:4} != "${current:-none}" ]] || efibootmgr --quiet --bootorder "$current,${order:0:4}${order:9}"
    echo "$1 is boot entry ${order:0:4}, and this boot was $current. $(efibootmgr | grep ^BootOrder)"
}

# install_with FUNCTION NOISE: gives it a free disk and the file of the disk's Ignition config, and reports
# how that went. Lines that match NOISE are left out of a failure's report.
install_with() {
    local config log
    # Nothing is written yet, so a reboot brings back the system that the machine had.
    choose_disk || return 0
    config=$(mktemp) log=$(mktemp)
    if { call -o "$config" "$boot_url/disk-ignition" && clear_disk && "$1" "$config"; } 2>&1 | tee "$log"; then
        call -X POST "$boot_url/installed"
    else
        tr '\r' '\n' <"$log" | grep -avE "$2" | report_failure
    fi
}

case $(uname -m) in
aarch64) efi_arch=aa64 ;;
*) efi_arch=x64 ;;
esac
