name: Debian's cloud image
cloud_id: cloud-image.yaml
rackboot:
  image:
    # Under assets/. Take the image called generic, since genericcloud has no drivers for real hardware.
    path: images/debian-13-generic-amd64.qcow2
    format: qcow2
    arch: amd64
    # Check the file against its publisher's list, and put here what sha256sum prints.
    sha256: ""
  agent: true
  placeholders: {ssh_authorized_keys: []}
