{{include "parts/install.sh"}}
install_fedora_coreos() {
    local console options=()
    while read -r console; do
        # --console sets GRUB's console too, but takes only these.
        if [[ $console =~ =(tty0|tty(S|AMA)[0-9]+(,[0-9]+([noe][5-8]?)?)?)$ ]]; then
            options+=(--console "${console#*=}")
        else
            options+=(--append-karg "$console")
        fi
    done < <(consoles)
    coreos-installer install "$disk" --offline --ignition-file "$1" "${options[@]}" &&
        add_boot_entry 'Fedora CoreOS' "\\EFI\\fedora\\shim$efi_arch.efi"
}

install_with install_fedora_coreos '^Read disk |^Resetting partition table|^Error: install failed'
