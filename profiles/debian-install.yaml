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
    - console=tty0
    - console=ttyS1,115200
rackboot:
  install: true
  agent: true
