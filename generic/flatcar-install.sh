{{include "parts/install.sh"}}
# Flatcar's GRUB reads this from the OEM partition, and would otherwise choose ttyS0.
keep_consoles() {
    local oem dir
    [[ $(consoles) ]] || return 0
    oem=$(partition PARTLABEL OEM) || fail "$disk has no OEM partition" || return
    dir=$(mktemp -d)
    mount "$oem" "$dir" &&
        printf '\nset linux_console="%s"\n' "$(consoles | paste -sd' ')" >>"$dir/grub.cfg" &&
        umount "$dir"
}

# It takes the image and its signature from a directory that is laid out as on the release site.
install_flatcar() {
    flatcar-install -d "$disk" -b {{quote .rackboot.url}}/assets/flatcar -V current -i "$1" &&
        keep_consoles &&
        add_boot_entry Flatcar "\\EFI\\boot\\boot$efi_arch.efi"
}

install_with install_flatcar '^Error: return code| bytes were erased at |: calling ioctl to re-read'
