name: Flatcar, from memory
ignition_id: flatcar.bu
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
  agent: true
  placeholders: {ssh_authorized_keys: []}
