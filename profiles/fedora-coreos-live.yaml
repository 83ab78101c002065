name: Fedora CoreOS, from memory
ignition_id: fedora-coreos.bu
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
  placeholders: {ssh_authorized_keys: []}
