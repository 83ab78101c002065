//! The fields of Ignition 2.0 to 2.4, and of the Container Linux Configs that become 2.2.

use super::spec3::{OWNER, RAID, TIMEOUTS};
use crate::render::tree::schema::{
    Dialect::{ContainerLinux, Ignition},
    TEXTS,
    Type::{self, Any, Bytes, Flag, List, Map, Number, Text},
    field,
};

pub const CONFIG: Type = Map(&[
    field("ignition", IGNITION),
    field("storage", STORAGE),
    field("systemd", SYSTEMD),
    field("networkd", NETWORKD),
    field("passwd", PASSWD),
    field("etcd", Any).only(ContainerLinux),
    field("flannel", Any).only(ContainerLinux),
    field("docker", DOCKER).only(ContainerLinux),
    field("update", UPDATE).only(ContainerLinux),
    field("locksmith", LOCKSMITH).only(ContainerLinux),
]);

const IGNITION: Type = Map(&[
    field("version", Text).only(Ignition),
    field("config", REFERENCES),
    field("timeouts", TIMEOUTS).since(1),
    field("security", SECURITY).since(2),
    field("proxy", Any).since(4).only(Ignition),
]);

const REFERENCES: Type = Map(&[field("append", List(&REFERENCE)), field("replace", REFERENCE)]);

const SECURITY: Type = Map(&[field("tls", TLS)]);

const TLS: Type = Map(&[field("certificate_authorities", List(&REFERENCE))]);

const REFERENCE: Type = Map(&[
    field("source", Text),
    field("verification", VERIFICATION),
    field("http_headers", Any).since(4).only(Ignition),
]);

const VERIFICATION: Type =
    Map(&[field("hash", Text).only(Ignition), field("hash", HASH).only(ContainerLinux)]);

const HASH: Type = Map(&[field("function", Text), field("sum", Text)]);

const STORAGE: Type = Map(&[
    field("files", List(&FILE)),
    field("directories", List(&DIRECTORY)).since(1),
    field("links", List(&LINK)).since(1),
    field("disks", List(&DISK)),
    field("raid", List(&RAID)),
    field("filesystems", List(&FILESYSTEM)),
]);

const FILE: Type = Map(&[
    field("filesystem", Text),
    field("path", Text),
    field("mode", Number),
    field("contents", CONTENTS).only(Ignition),
    field("contents", SOURCES).only(ContainerLinux),
    field("user", OWNER),
    field("group", OWNER),
    field("overwrite", Flag).since(2),
    field("append", Flag).since(2),
]);

const CONTENTS: Type = Map(&[
    field("source", Text),
    field("compression", Text),
    field("verification", VERIFICATION),
    field("http_headers", Any).since(4),
]);

const SOURCES: Type = Map(&[field("inline", Bytes), field("local", Text), field("remote", REMOTE)]);

const REMOTE: Type =
    Map(&[field("url", Text), field("compression", Text), field("verification", VERIFICATION)]);

const DIRECTORY: Type = Map(&[
    field("filesystem", Text),
    field("path", Text),
    field("mode", Number),
    field("user", OWNER),
    field("group", OWNER),
    field("overwrite", Flag).since(2),
]);

const LINK: Type = Map(&[
    field("filesystem", Text),
    field("path", Text),
    field("target", Text),
    field("hard", Flag),
    field("user", OWNER),
    field("group", OWNER),
    field("overwrite", Flag).since(2),
]);

const DISK: Type =
    Map(&[field("device", Text), field("wipe_table", Flag), field("partitions", List(&PARTITION))]);

const PARTITION: Type = Map(&[
    field("label", Text),
    field("number", Number),
    field("size", Number).only(Ignition),
    field("start", Number).only(Ignition),
    field("size", Text).only(ContainerLinux),
    field("start", Text).only(ContainerLinux),
    field("type_guid", Text),
    field("guid", Text).since(1),
    field("size_mib", Number).since(3).only(Ignition),
    field("start_mib", Number).since(3).only(Ignition),
    field("wipe_partition_entry", Flag).since(3).only(Ignition),
    field("should_exist", Flag).since(3).only(Ignition),
]);

const FILESYSTEM: Type = Map(&[field("name", Text), field("mount", MOUNT), field("path", Text)]);

const MOUNT: Type = Map(&[
    field("device", Text),
    field("format", Text),
    field("create", FORMATTING),
    field("wipe_filesystem", Flag).since(1),
    field("label", Text).since(1),
    field("uuid", Text).since(1),
    field("options", TEXTS).since(1),
]);

const FORMATTING: Type = Map(&[field("force", Flag), field("options", TEXTS)]);

const SYSTEMD: Type = Map(&[field("units", List(&UNIT))]);

const UNIT: Type = Map(&[
    field("name", Text),
    field("enable", Flag),
    field("enabled", Flag).since(1),
    field("mask", Flag),
    field("contents", Text),
    field("dropins", List(&DROPIN)),
]);

const DROPIN: Type = Map(&[field("name", Text), field("contents", Text)]);

const NETWORKD: Type = Map(&[field("units", List(&NETWORK_UNIT))]);

const NETWORK_UNIT: Type =
    Map(&[field("name", Text), field("contents", Text), field("dropins", List(&DROPIN)).since(2)]);

const PASSWD: Type = Map(&[field("users", List(&USER)), field("groups", List(&GROUP))]);

const USER: Type = Map(&[
    field("name", Text),
    field("password_hash", Text),
    field("ssh_authorized_keys", TEXTS),
    field("create", ACCOUNT),
    field("uid", Number).since(1),
    field("gecos", Text).since(1),
    field("home_dir", Text).since(1),
    field("no_create_home", Flag).since(1),
    field("primary_group", Text).since(1),
    field("groups", TEXTS).since(1),
    field("no_user_group", Flag).since(1),
    field("no_log_init", Flag).since(1),
    field("shell", Text).since(1),
    field("system", Flag).since(1),
]);

const ACCOUNT: Type = Map(&[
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
]);

const GROUP: Type = Map(&[
    field("name", Text),
    field("gid", Number),
    field("password_hash", Text),
    field("system", Flag),
]);

const DOCKER: Type = Map(&[field("flags", TEXTS)]);

const UPDATE: Type = Map(&[field("group", Text), field("server", Text)]);

const LOCKSMITH: Type = Map(&[
    field("reboot_strategy", Text),
    field("window_start", Text),
    field("window_length", Text),
    field("group", Text),
    field("etcd_endpoints", Text),
    field("etcd_cafile", Text),
    field("etcd_certfile", Text),
    field("etcd_keyfile", Text),
]);
