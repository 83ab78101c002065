name: Ubuntu's cloud image
cloud_id: cloud-image.yaml
rackboot:
  image:
    # Under assets/. It is in the qcow2 format, though its name ends in .img.
    path: images/ubuntu-24.04-server-cloudimg-amd64.img
    format: qcow2
    arch: amd64
    # Check the file against its publisher's list, and put here what sha256sum prints.
    sha256: ""
  agent: true
  placeholders: {ssh_authorized_keys: []}
