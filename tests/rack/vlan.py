#!/usr/bin/env python3
"""vlan.py ID CIDR: gives the server's host an address on a tagged VLAN of its link, until it is ended.

It tags the frames itself, since not every kernel that runs the tests has VLANs.
"""

import fcntl
import os
import select
import struct
import subprocess
import sys

TUNSETIFF = 0x400454CA
TAP_WITHOUT_HEADER = 0x1002


def tap(name, *settings):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    subprocess.run(["ip", "link", "set", name, *settings, "up"], check=True)
    return device


number, address = int(sys.argv[1]), sys.argv[2]
tag = struct.pack("!HH", 0x8100, number)
trunk, own = tap(f"trunk{number}", "master", "rack"), tap(f"vlan{number}")
subprocess.run(["ip", "address", "add", address, "dev", f"vlan{number}"], check=True)
print("ready", flush=True)
while True:
    for device in select.select([trunk, own], [], [])[0]:
        frame = os.read(device, 65536)
        if device == own:
            os.write(trunk, frame[:12] + tag + frame[12:])
        elif frame[12:16] == tag:
            os.write(own, frame[:12] + frame[16:])
