# Put the k3s binary at assets/k3s/k3s. Give both groups the same join key:
#
#   openssl rand -hex 32 >join_key
#   for group in kubernetes-controller kubernetes-workers; do
#     rackboot secret put join_key --group $group --file join_key --restart k3s.service
#   done
name: Kubernetes (k3s) on Flatcar, installed to disk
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
  disk_ignition_id: kubernetes.bu
  placeholders: {ssh_authorized_keys: [], k3s_command: controller.example.com}
  hooks:
    # So that "ready" means that the node has joined.
    start:
      - name: k3s
        run: until systemctl is-active --quiet k3s.service; do sleep 2; done
        timeout_seconds: 1800
