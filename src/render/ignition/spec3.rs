//! The fields of Ignition 3.0 to 3.6, and those that Butane adds.

use crate::render::tree::schema::{
    Dialect::{Butane, Fcos, Ignition},
    TEXTS,
    Type::{self, Bytes, Flag, List, Map, Number, Text},
    field,
};

pub const CONFIG: Type = Map(&[
    field("variant", Text).only(Butane),
    field("version", Text).only(Butane),
    field("ignition", IGNITION),
    field("kernel_arguments", KERNEL_ARGUMENTS).since(3),
    field("passwd", PASSWD),
    field("storage", STORAGE),
    field("systemd", SYSTEMD),
    field("boot_device", BOOT_DEVICE).only(Fcos),
    field("grub", GRUB).since(4).only(Fcos),
]);

const IGNITION: Type = Map(&[
    field("version", Text).only(Ignition),
    field("config", REFERENCES),
    field("proxy", PROXY).since(1),
    field("security", SECURITY),
    field("timeouts", TIMEOUTS),
]);

const REFERENCES: Type = Map(&[field("merge", List(&REFERENCE)), field("replace", REFERENCE)]);

const PROXY: Type =
    Map(&[field("http_proxy", Text), field("https_proxy", Text), field("no_proxy", TEXTS)]);

const SECURITY: Type = Map(&[field("tls", TLS)]);

const TLS: Type = Map(&[field("certificate_authorities", List(&REFERENCE))]);

pub const TIMEOUTS: Type =
    Map(&[field("http_response_headers", Number), field("http_total", Number)]);

const REFERENCE: Type = Map(&[
    field("source", Text),
    field("compression", Text).since(1),
    field("http_headers", List(&HEADER)).since(1),
    field("verification", VERIFICATION),
    field("inline", Bytes).since(1).only(Butane),
    field("local", Text).since(1).only(Butane),
]);

const CONTENTS: Type = Map(&[
    field("source", Text),
    field("compression", Text),
    field("http_headers", List(&HEADER)).since(1),
    field("verification", VERIFICATION),
    field("inline", Bytes).only(Butane),
    field("local", Text).since(1).only(Butane),
]);

const HEADER: Type = Map(&[field("name", Text), field("value", Text)]);

const VERIFICATION: Type = Map(&[field("hash", Text)]);

const KERNEL_ARGUMENTS: Type =
    Map(&[field("should_exist", TEXTS), field("should_not_exist", TEXTS)]);

const PASSWD: Type = Map(&[field("users", List(&USER)), field("groups", List(&GROUP))]);

const USER: Type = Map(&[
    field("name", Text),
    field("password_hash", Text),
    field("ssh_authorized_keys", TEXTS),
    field("uid", Number),
    field("gecos", Text),
    field("home_dir", Text),
    field("no_create_home", Flag),
    field("primary_group", Text),
    field("groups", TEXTS),
    field("no_user_group", Flag),
    field("no_log_init", Flag),
    field("shell", Text),
    field("system", Flag),
    field("should_exist", Flag).since(2),
    field("ssh_authorized_keys_local", TEXTS).since(4).only(Butane),
]);

const GROUP: Type = Map(&[
    field("name", Text),
    field("gid", Number),
    field("password_hash", Text),
    field("system", Flag),
    field("should_exist", Flag).since(2),
]);

const STORAGE: Type = Map(&[
    field("files", List(&FILE)),
    field("directories", List(&DIRECTORY)),
    field("links", List(&LINK)),
    field("disks", List(&DISK)),
    field("raid", List(&RAID)),
    field("filesystems", List(&FILESYSTEM)),
    field("luks", List(&LUKS)).since(2),
    field("trees", List(&TREE)).since(1).only(Butane),
]);

pub const OWNER: Type = Map(&[field("id", Number), field("name", Text)]);

const FILE: Type = Map(&[
    field("path", Text),
    field("mode", Number),
    field("contents", CONTENTS),
    field("append", List(&CONTENTS)),
    field("overwrite", Flag),
    field("user", OWNER),
    field("group", OWNER),
]);

const DIRECTORY: Type = Map(&[
    field("path", Text),
    field("mode", Number),
    field("overwrite", Flag),
    field("user", OWNER),
    field("group", OWNER),
]);

const LINK: Type = Map(&[
    field("path", Text),
    field("target", Text),
    field("hard", Flag),
    field("overwrite", Flag),
    field("user", OWNER),
    field("group", OWNER),
]);

const TREE: Type = Map(&[
    field("local", Text),
    field("path", Text),
    field("user", OWNER).since(6),
    field("group", OWNER).since(6),
    field("file_mode", Number).since(6),
    field("dir_mode", Number).since(6),
]);

const DISK: Type =
    Map(&[field("device", Text), field("wipe_table", Flag), field("partitions", List(&PARTITION))]);

const PARTITION: Type = Map(&[
    field("label", Text),
    field("number", Number),
    field("size_mib", Number),
    field("start_mib", Number),
    field("type_guid", Text),
    field("guid", Text),
    field("wipe_partition_entry", Flag),
    field("should_exist", Flag),
    field("resize", Flag).since(2),
]);

pub const RAID: Type = Map(&[
    field("name", Text),
    field("level", Text),
    field("devices", TEXTS),
    field("spares", Number),
    field("options", TEXTS),
]);

const FILESYSTEM: Type = Map(&[
    field("device", Text),
    field("format", Text),
    field("path", Text),
    field("wipe_filesystem", Flag),
    field("label", Text),
    field("uuid", Text),
    field("options", TEXTS),
    field("mount_options", TEXTS).since(1),
    field("with_mount_unit", Flag).since(1).only(Butane),
]);

const LUKS: Type = Map(&[
    field("name", Text),
    field("device", Text),
    field("key_file", CONTENTS),
    field("label", Text),
    field("uuid", Text),
    field("options", TEXTS),
    field("wipe_volume", Flag),
    field("clevis", CLEVIS),
    field("discard", Flag).since(4),
    field("open_options", TEXTS).since(4),
    field("cex", CEX).since(5),
]);

const CLEVIS: Type = Map(&[
    field("tang", List(&TANG)),
    field("tpm2", Flag),
    field("threshold", Number),
    field("custom", CUSTOM_PIN),
]);

const TANG: Type =
    Map(&[field("url", Text), field("thumbprint", Text), field("advertisement", Text).since(4)]);

const CUSTOM_PIN: Type =
    Map(&[field("pin", Text), field("config", Text), field("needs_network", Flag)]);

const CEX: Type = Map(&[field("enabled", Flag)]);

const SYSTEMD: Type = Map(&[field("units", List(&UNIT))]);

const UNIT: Type = Map(&[
    field("name", Text),
    field("enabled", Flag),
    field("mask", Flag),
    field("contents", Text),
    field("dropins", List(&DROPIN)),
    field("contents_local", Text).since(4).only(Butane),
]);

const DROPIN: Type = Map(&[
    field("name", Text),
    field("contents", Text),
    field("contents_local", Text).since(4).only(Butane),
]);

const BOOT_DEVICE: Type =
    Map(&[field("layout", Text), field("luks", BOOT_LUKS), field("mirror", MIRROR)]);

const BOOT_LUKS: Type = Map(&[
    field("tang", List(&TANG)),
    field("tpm2", Flag),
    field("threshold", Number),
    field("discard", Flag).since(4),
    field("device", Text).since(5),
    field("cex", CEX).since(5),
]);

const MIRROR: Type = Map(&[field("devices", TEXTS)]);

const GRUB: Type = Map(&[field("users", List(&GRUB_USER))]);

const GRUB_USER: Type = Map(&[field("name", Text), field("password_hash", Text)]);
