name: Debian, by preseed
generic_id: debian.preseed
boot:
  kernel: /assets/debian/linux
  initrd: [/assets/debian/initrd.gz]
  args:
    - initrd=initrd.gz
    - auto=true
    - priority=critical
    - interface=auto
    - BOOTIF=01-${mac:hexhyp}
    - preseed/url=${boot_url}/generic
    # These are asked before the preseed is fetched, if the lease names no router or no DNS server.
    - netcfg/no_default_route=true
    - netcfg/get_nameservers=
    # A switch may keep a port closed for 30 s after its link comes up.
    - netcfg/link_wait_timeout=30
    - netcfg/dhcp_timeout=60
    # With no framebuffer, the installer can read a question off its own screen, and report it.
    - fb=false
    # The installed system keeps what follows this.
    - "---"
    - console=tty0
    - console=ttyS1,115200
rackboot:
  install: true
  agent: true
  shim: /assets/debian/shim.efi
  placeholders: {ssh_authorized_keys: [], mirror: mirror.example.com}
