//! Debian's Ignition, with every stage that touches a disk, on what rackboot made of a Butane config.

mod full {
    use crate::{
        examples::stand_in::{Disk, Site},
        rack::Firmware,
        support::assert_has,
    };

    const BUTANE: &str = "\
variant: fcos
version: 1.4.0
storage:
  disks:
    - device: /dev/sda
      wipe_table: true
      partitions:
        - {label: half-a, size_mib: 64}
        - {label: data, number: 4, start_mib: 128, size_mib: 400}
    - device: /dev/sdb
      wipe_table: true
      partitions: [{label: half-b, size_mib: 64}, {label: spare}]
  raid:
    - name: mirror
      level: raid1
      devices: [/dev/disk/by-partlabel/half-a, /dev/disk/by-partlabel/half-b]
      options: [--assume-clean]
  filesystems:
    - {device: /dev/md/mirror, format: ext4, label: safe, path: /var/safe, with_mount_unit: true}
    - device: /dev/disk/by-partlabel/data
      format: xfs
      path: /var/my-data
      mount_options: [noatime]
      with_mount_unit: true
    - {device: /dev/disk/by-partlabel/spare, format: swap, with_mount_unit: true}
  files:
    - {path: /var/safe/name, contents: {inline: mirrored}}
    - {path: /var/my-data/size, contents: {inline: large}}
";

    /// The disks stage needs systemd and udev, so these run after the boot. Then systemd gets the units.
    const STAGES: &str = r#"
mkdir -p /sysroot/etc
cp -r /etc/selinux /etc/passwd /etc/group /sysroot/etc
curl -fsS -o /run/disks.ign 'http://10.77.0.1:8080/ignition?disks=yes'
for stage in disks mount files umount; do
    ignition -platform=metal -root=/sysroot -config-cache=/run/disks.ign -log-to-stdout -stage=$stage >/run/said 2>&1 || cat /run/said
done
echo "outside: $(find /sysroot/var -type f | wc -l)"
cp /sysroot/etc/systemd/system/*.{mount,swap} /etc/systemd/system
systemctl daemon-reload
systemctl start $(basename -a /sysroot/etc/systemd/system/*.{mount,swap})
echo "files: $(cat /var/safe/name) $(cat /var/my-data/size)"
lsblk -nro NAME,SIZE,FSTYPE,MOUNTPOINT /dev/sda /dev/sdb
echo "start: $(cat /sys/class/block/sda4/start)"
findmnt /var/my-data
cat /proc/mdstat /etc/hostname /etc/boot-token"#;

    #[test]
    fn it_makes_the_partitions_array_and_filesystems_that_butane_describes() {
        let Some(site) = Site::new("fedora-coreos-live", "", Firmware::Bios, Disk::Blank) else {
            return;
        };
        let data = &site.server.data;
        data.write("ignition/disks.bu", BUTANE);
        data.write("profiles/disks.yaml", "ignition_id: disks.bu\n");
        data.write("groups/disks.yaml", "profile: disks\nselector: {disks: \"yes\"}\n");
        site.server.cli(&["machine", "provision", "node1", "--wait", "--timeout=600"]).ok();
        assert_has(
            &site.shell(STAGES),
            &[
                "outside: 0\n",
                "files: mirrored large\n",
                "sda1 64M linux_raid_member",
                "sdb1 64M linux_raid_member",
                " ext4 /var/safe\n",
                "sda4 400M xfs /var/my-data\n",
                " swap [SWAP]\n",
                "start: 262144\n",
                "noatime",
                "[UU]",
                "node1eyJ",
            ],
        );
    }
}
