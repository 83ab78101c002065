#!/bin/sh
# What debian.preseed does inside the installer. The first argument names a function below.
set -eu

# start BOOT_URL
start() {
    echo "$1" >/tmp/boot_url
    # debconf waits for whatever holds its descriptors.
    sh "$0" report_questions </dev/null >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&- &
}

# fail MESSAGE: tells rackboot, which tells whoever waits for the provision.
fail() {
    echo "$1" >/tmp/failure
    wget -q -O /dev/null --post-file /tmp/failure "$(cat /tmp/boot_url)/failed"
    exit 1
}

# On a serial line the installer runs in GNU screen, and otherwise on the first virtual console.
# Either copy has unprintable characters for a dialog's frame.
copy_screen() {
    if screen -p installer -X hardcopy /tmp/screen; then
        sleep 1
        tr -cd ' -~\n' </tmp/screen
    else
        size=$(stty size </dev/tty1)
        tr -c ' -~' ' ' </dev/vcs1 | sed "s/.\{${size#* }\}/&\n/g"
    fi
}

# rackboot sees a question itself if it has the serial console, and sooner. This is for when it has not.
report_questions() {
    before='' told=''
    while sleep 15; do
        now=$(copy_screen | sed -n '/^[ $]*\[[!?.]!*\] /,/<Tab> moves/p' |
            sed '/<Tab> moves/d; s/^[ $]*//; s/  */ /g')
        if [ -n "$now" ] && [ "$now" = "$before" ] && [ "$now" != "$told" ] && [ ! -e /tmp/failure ]; then
            wget -q -O /dev/null --post-data "it asks: $now" "$(cat /tmp/boot_url)/stopped" && told=$now
        fi
        before=$now
    done
}

# Trusts the armoured key on standard input, in the installer and in the installed system.
trust_mirror() {
    tr -d '\r' | sed '/^[=-]/d; /:/d' | base64 -d >/tmp/mirror.gpg
    cat /tmp/mirror.gpg >>/usr/share/keyrings/debian-archive-keyring.gpg
    hook=/usr/lib/base-installer.d/10mirror-key
    printf '%s\n' '#!/bin/sh' 'mkdir -p /target/etc/apt/trusted.gpg.d' \
        'cp /tmp/mirror.gpg /target/etc/apt/trusted.gpg.d/' >$hook
    chmod +x $hook
}

# The installer asks about each archive that it cannot reach, so it is given only those that answer.
choose_archives() {
    release=$(debconf-get mirror/codename)
    mirror=$(debconf-get mirror/http/hostname)$(debconf-get mirror/http/directory)
    answers() { wget -q -T 10 -t 2 -O /dev/null "http://$1/Release"; }
    services=
    security=$(debconf-get apt-setup/security_host)/debian-security
    if answers "$security/dists/$release-security"; then
        services=security
    else
        # The system must still get security updates once it can reach them. This runs after the last use of apt.
        echo "deb http://$security $release-security main" >/tmp/security.list
        hook=/usr/lib/finish-install.d/06security-archive
        printf '%s\n' '#!/bin/sh' 'cp /tmp/security.list /target/etc/apt/sources.list.d/' >$hook
        chmod +x $hook
    fi
    ! answers "$mirror/dists/$release-updates" || services=${services:+$services, }updates
    debconf-set apt-setup/services-select "$services"
}

# The names of a disk's partitions, and then its own.
parts_of() {
    for part in /sys/block/"$1"/"$1"*; do
        [ ! -e "$part" ] || echo "${part##*/}"
    done
    echo "$1"
}

# Prints the disk that the machine's disk selector means. If there is none, or more than one,
# rackboot ends the provision and lists the disks, so the question that follows need not be reported.
choose_disk() {
    sh /tmp/choose-disk.sh "$(cat /tmp/boot_url)" </dev/null || { : >/tmp/failure && exit 1; }
}

# Left alone, the installer stops at a volume group that spans disks, erases the other members of
# the disk's arrays, and takes over the swap and EFI partitions of other disks.
prepare_disk() {
    wanted=$(choose_disk)
    disk=$(readlink -f "$wanted") || disk=$wanted
    name=${disk#/dev/}
    [ -d "/sys/block/$name" ] ||
        fail "there is no disk $wanted; set disk to one of: $(list-devices disk | tr '\n' ' ')"
    needed=$(debconf-get partman-auto/expert_recipe |
        awk '{ for (at = 2; at <= NF; at++) if ($(at - 1) == "." || $(at - 1) == "::") sum += $at } END { print sum + 0 }')
    megabytes=$(($(cat "/sys/block/$name/size") * 512 / 1000000))
    [ "$needed" -le $megabytes ] ||
        fail "the partitions need $needed MB, and $wanted has $megabytes MB; make them smaller"
    debconf-set partman-auto/disk "$disk"
    debconf-set grub-installer/bootdev "$disk"

    # The installer does not see a disk that has no device file, and with this file starts no array.
    for other in $(list-devices disk); do
        [ "$other" = "$disk" ] || for part in $(parts_of "${other#/dev/}"); do rm -f "/dev/$part"; done
    done
    mkdir -p /var/lib/partman
    : >/var/lib/partman/md

    # RAID, LVM and partition tables keep their marks within 1 MiB of either end. Opening a disk
    # makes udev read its table again, so the partitions are reached through the disk.
    extents=$(for part in $(parts_of "$name"); do
        echo "$(cat "/sys/class/block/$part/start" 2>/dev/null || echo 0):$(cat "/sys/class/block/$part/size")"
    done)
    for extent in $extents; do
        first=${extent%:*} size=${extent#*:}
        count=$((size < 2048 ? size : 2048))
        for sector in "$first" $((first + size - count)); do
            dd if=/dev/zero of="$disk" bs=512 seek="$sector" count=$count 2>/tmp/dd ||
                fail "cannot write $disk: $(cat /tmp/dd)"
        done
    done
    sync
    update-dev --settle
    blockdev --rereadpt "$disk" || true
}

"$@"
