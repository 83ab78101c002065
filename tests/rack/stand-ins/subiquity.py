#!/usr/bin/python3
"""Stands in for Ubuntu's installer: it runs an autoinstall's commands, and logs, as subiquity does.

Like curtin, it wipes every member of an array or volume group that it finds on its disk, wherever
they are. It installs nothing.
"""

import fnmatch
import glob
import logging
import os
import re
import subprocess

import yaml

log = logging.getLogger("subiquity")
LOG, ECHO = (f"subiquity_{name}.{os.getpid()}" for name in ["log", "echo"])
CURTIN = r"""
if lsblk -nro TYPE "$1" | grep -qE 'raid|lvm'; then
    wipefs --all --force /dev/mapper/*-* /dev/sd??
fi
echo 'start: cmd-install/stage-partitioning: configuring storage'
if [ "$(blockdev --getsize64 "$1")" -lt $((900 << 20)) ]; then
    printf '%s\n' 'Unexpected error while running command.' "Command: ['curtin', 'block-meta']" \
        'Exit code: 3' 'Reason: -' "Stdout: Traceback (most recent call last):" \
        '        [Errno 28] No space left on device' '        ' "Stderr: ''"
    exit 3
fi
echo , | flock "$1" sfdisk --quiet --label gpt "$1"
"""


class CurtinInstallError(Exception):
    pass


def run(commands, identifier, check=True):
    for command in commands:
        words = ["sh", "-c", command] if isinstance(command, str) else command
        journal = ["systemd-cat", "--level-prefix=false", f"--identifier={identifier}"]
        subprocess.run(journal, input=f"  running {command}", text=True, check=True)
        subprocess.run(journal + words, check=check)


def install(config):
    with open("/autoinstall.yaml", "w") as file:
        yaml.safe_dump(config, file)
    run(config.get("early-commands", []), ECHO)
    with open("/autoinstall.yaml") as file:
        config = yaml.safe_load(file)
    match = config["storage"]["layout"]["match"]
    disks = fnmatch.filter(glob.glob("/dev/sd?"), match["path"])
    if not disks:
        raise LookupError(f"Failed to find matching device for {match}")
    try:
        run([["sh", "-c", CURTIN, "curtin", disks[0]]], LOG)
    except subprocess.CalledProcessError:
        raise CurtinInstallError() from None
    os.makedirs("/target/etc/sudoers.d", exist_ok=True)
    run(config["late-commands"], LOG)


def main():
    os.makedirs("/var/log/installer", exist_ok=True)
    logging.basicConfig(
        filename="/var/log/installer/subiquity-server-info.log",
        format="%(asctime)s %(levelname)s %(name)s:%(lineno)d %(message)s",
    )
    with open("/proc/cmdline") as file:
        seed = re.search(r"ds=nocloud[^ ]*;s=(\S+)", file.read())[1]
    user_data = subprocess.check_output(["curl", "-fsS", f"{seed}user-data"])
    config = yaml.safe_load(user_data)["autoinstall"]
    try:
        install(config)
    except Exception:
        log.exception("top level error")
        log.error("a later record")
        run(config["error-commands"], ECHO, check=False)


main()
