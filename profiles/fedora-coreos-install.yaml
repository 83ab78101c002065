name: Fedora CoreOS, installed to disk
ignition_id: fedora-coreos-installer.bu
generic_id: fedora-coreos-install.sh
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
  placeholders: {ssh_authorized_keys: []}
