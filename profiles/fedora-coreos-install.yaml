name: Fedora CoreOS, installed to disk
ignition_id: fedora-coreos-installer.bu
boot:
  kernel: /assets/fedora-coreos/kernel
  initrd: [--name main /assets/fedora-coreos/initramfs.img]
  args:
    - initrd=main
    - coreos.live.rootfs_url=${server_url}/assets/fedora-coreos/rootfs.img
    - ignition.firstboot
    - ignition.platform.id=metal
    - ignition.config.url=${boot_url}/ignition
    - console=tty0
    - console=ttyS1,115200
rackboot:
  install: true
  agent: true
  disk_ignition_id: fedora-coreos-disk.bu
