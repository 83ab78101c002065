name: Flatcar, installed to disk
ignition_id: flatcar-installer.bu
generic_id: flatcar-install.sh
boot:
  kernel: /assets/flatcar/current/flatcar_production_pxe.vmlinuz
  initrd: [--name main /assets/flatcar/current/flatcar_production_pxe_image.cpio.gz]
  args:
    - initrd=main
    - flatcar.first_boot=1
    - ignition.config.url=${boot_url}/ignition
    - console=tty0
    - console=ttyS1,115200
rackboot:
  install: true
  agent: true
  disk_ignition_id: flatcar.bu
  placeholders: {ssh_authorized_keys: []}
