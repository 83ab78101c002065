{{include "parts/install.sh"}}
# Left to itself, the installer would wipe every member of an array or volume group that the disk is in.
early() {
    local config
    choose_disk || { : >/run/no-disk && return 1; }
    clear_disk || return
    # The installer reads this again after its early commands. It does not follow links.
    config=$(</autoinstall.yaml)
    printf '%s\n' "${config//\/dev\/chosen-by-rackboot/"$(realpath "$disk")"}" >/autoinstall.yaml
}

# The installer tells its error commands nothing, so this reads its log. Where that only says that a
# command failed, the command's own words are in the journal.
error() {
    local exception
    [[ ! -e /run/no-disk ]] || return 0
    exception=$(sed -n '/ top level error$/,$p' /var/log/installer/subiquity-server-info.log |
        sed -nE '1d; /^[0-9]{4}-/q; p' | tac | sed '/^  File /,$d' | tac | sed -n '/^[^ ]/,$p')
    case ${exception%%:*} in
    '' | *CurtinInstallError | *CalledProcessError | *UserSuppliedCmdError)
        journalctl --field SYSLOG_IDENTIFIER | sed -nE 's/^subiquity_(log|echo)\./--identifier=&/p' |
            xargs --no-run-if-empty journalctl --output cat --lines 100 |
            grep -avE "^  running |^ *(Reason: -|Std(out|err): '')\$|^(start|finish): "
        ;;
    *) echo "$exception" ;;
    esac | report_failure
}

"$1"
