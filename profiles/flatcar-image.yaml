name: Flatcar's disk image
ignition_id: flatcar.bu
rackboot:
  image:
    # Under assets/, where `rackboot assets fetch flatcar` puts it.
    path: flatcar/current/flatcar_production_image.bin.bz2
    format: raw
    arch: amd64
    # Check the file against its publisher's list, and put here what sha256sum prints.
    sha256: ""
  agent: true
  placeholders: {ssh_authorized_keys: []}
