#cloud-config
hostname: {{quote .rackboot.machine}}
# For the image's own user, debian or ubuntu.
ssh_authorized_keys: {{sshKeys .ssh_authorized_keys}}
