{{include "parts/install.sh"}}
# Left to itself, the installer would wipe every member of an array or volume group that the disk is in.
early() {
    if [[ -L $disk ]]; then
        fail "Ubuntu's installer does not follow links; set disk in the group to $(realpath "$disk")"
    else
        clear_disk
    fi
}

# The installer tells its error commands nothing, so this reads its log. Where that only says that a
# command failed, the command's own words are in the journal.
error() {
    local exception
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
