name: Ubuntu Server, by autoinstall
cloud_id: ubuntu.yaml.hbs
generic_id: ubuntu-install.sh
boot:
  kernel: /assets/ubuntu/vmlinuz
  initrd: [/assets/ubuntu/initrd]
  args:
    - initrd=initrd
    - ip=dhcp
    - url=${server_url}/assets/ubuntu/live-server.iso
    - cloud-config-url=/dev/null
    - autoinstall
    - ds=nocloud-net;s=${boot_url}/cloud-init/
    - console=tty0
    - console=ttyS1,115200
rackboot:
  install: true
  agent: true
  shim: /assets/ubuntu/shim.efi
  placeholders: {ssh_authorized_keys: []}
