# shellcheck shell=bash disable=SC2154 # the caller sets $work
# Makes a root filesystem from packages, in the scratch directory $work, with none of their scripts run.

# apt with a state of its own, in which nothing is installed.
private_apt() {
    apt-get -qq -o "Dir::State::lists=$work/lists" -o "Dir::State::status=$work/status" \
        -o "Dir::State::extended_states=$work/states" -o "Dir::Cache=$work/cache" \
        -o Acquire::Languages=none -o Acquire::Retries=3 -o Debug::NoLocking=true \
        -o "APT::Sandbox::User=$(id -un)" "$@"
}

# download PACKAGE...: puts them, and all that they depend on, in $archives.
download() {
    archives=$work/cache/archives
    mkdir -p "$work/lists/partial" "$archives/partial"
    : >"$work/status"
    private_apt update
    private_apt install --download-only --no-install-recommends "$@"
}

unpack_into() {
    local root=$1 dir deb
    for dir in bin lib lib64 sbin; do
        mkdir -p "$root/usr/$dir"
        ln -s "usr/$dir" "$root/$dir"
    done
    for deb in "$archives"/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" |
            tar -x -C "$root" --keep-directory-symlink --exclude=./usr/share/{doc,locale,man}
    done
    cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
    cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
}
