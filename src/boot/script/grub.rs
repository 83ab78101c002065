//! The configs of the GRUB that shim loads over TFTP.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::target::{Image, Target, boot_interface};
use crate::{
    boot::{Refusal, Request},
    model::{Labels, LocalBoot, MacAddr, firmware_text},
};

/// `grub.cfg`. TFTP has no query, so what GRUB finds out goes in the next file's name.
pub const START: &str = r#"smbios --type 1 --get-uuid 8 --set uuid
smbios --type 1 --get-string 7 --set serial
smbios --type 2 --get-string 7 --set board
source "/rackboot/machine.cfg|$net_default_mac|$grub_cpu|$uuid|$serial|board|$board"
exit 1
"#;

/// GRUB reports success whatever follows `exit`, unless a distribution has patched it, and firmware
/// then opens its menu. So this starts the disk's own loader, if there can be no doubt which that is:
/// one partition has `EFI`, and in it one system's shim. A stick with an installer has only `EFI/BOOT`.
/// Debian 12's GRUB tells shim that it came from `$root`.
const START_DISK: &str = r#"if [ "$grub_platform" = efi ]; then
  insmod part_gpt
  insmod part_msdos
  insmod fat
  insmod regexp
  insmod chain
  set cpu=x64
  if [ "$grub_cpu" = arm64 ]; then set cpu=aa64; fi
  set found=
  set loader=
  for partition in (hd*,*); do
    set here=
    for file in $partition/EFI/*/shim$cpu.efi; do
      if [ -f "$file" ]; then set here="x$here"; set loader="$file"; fi
    done
    if [ -z "$here" -a -d "$partition/EFI" ]; then set here=xx; fi
    set found="$found$here"
  done
  if [ "$found" = x ]; then
    set network="$root"
    regexp --set=root '^\(([^)]*)\)' "$loader"
    if chainloader "$loader"; then boot; fi
    set root="$network"
  fi
fi
"#;
/// The server answers this with [`RESTART`], and then keeps the machine from GRUB once.
const ASK_FOR_FIRMWARE: &str = "source \"/rackboot/firmware.cfg|$net_default_mac\"\n";
pub const RESTART: &str =
    "echo \"rackboot: restarting, for the firmware to choose the disk\"\nreboot\n";

/// `has_our_tftp` is false for a GRUB that came from elsewhere to matchbox's route.
pub(super) fn local_disk(way: LocalBoot, has_our_tftp: bool) -> String {
    let ways = match way {
        LocalBoot::Exit => ["", ""],
        _ => [START_DISK, if has_our_tftp { ASK_FOR_FIRMWARE } else { "" }],
    };
    format!("echo \"rackboot: booting from the local disk\"\n{}exit 1\n", ways.concat())
}

/// The MAC in the name that [`ASK_FOR_FIRMWARE`] asks for.
pub fn asks_for_firmware(name: &str) -> Option<MacAddr> {
    name.trim_start_matches('/').strip_prefix("rackboot/firmware.cfg|")?.parse().ok()
}

/// The labels in the name that [`START`] asks for. GRUB cannot escape a `|` in a serial number.
pub fn facts_in(name: &[u8]) -> Option<Labels> {
    let name = firmware_text(name);
    let values = name.trim_start_matches('/').strip_prefix("rackboot/machine.cfg|")?;
    let (values, board) = values.rsplit_once("|board|").unwrap_or((values, ""));
    let labels = ["mac", "arch", "uuid", "serial"];
    let pairs = labels.into_iter().zip(values.splitn(labels.len(), '|'));
    let pairs = pairs.chain([("board-serial", board)]);
    Some(pairs.map(|(label, value)| (label.into(), value.into())).collect())
}

/// Nothing is special between single quotes.
fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Splits as the kernel does. GRUB puts the quotes back round a word that holds a space.
fn words(text: &str) -> Vec<String> {
    let mut quoted = false;
    let words = text.split(|c: char| {
        quoted ^= c == '"';
        c.is_ascii_whitespace() && !quoted
    });
    words.filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect()
}

/// A label keeps to one kernel argument, whatever splits the command line or takes it apart.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'/');

/// Profiles are written for iPXE, so its settings are filled in here. As there, an unknown one is
/// empty.
fn expand(text: &str, request: &Request) -> String {
    let escaped =
        |label| Some(utf8_percent_encode(request.labels.get(label)?, ESCAPED).to_string());
    let mut pieces = text.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some((setting, rest)) = piece.split_once('}') else {
            expanded.extend(["${", piece]);
            continue;
        };
        let setting = setting.rsplit('/').next().unwrap_or_default();
        let value = match setting.split_once(':').unwrap_or((setting, "")) {
            ("mac", "hexhyp") => request.mac().map(|mac| mac.hyphenated()),
            ("mac", "hexraw") => request.mac().map(|mac| hex::encode(mac.0)),
            ("ip", _) => request.peer.map(|peer| peer.to_string()),
            ("platform", _) => Some("efi".into()),
            ("buildarch", _) => escaped("arch"),
            (label, "uristring") => request
                .labels
                .get(label)
                .map(|value| url::form_urlencoded::byte_serialize(value.as_bytes()).collect()),
            (label, _) => escaped(label),
        };
        expanded.extend([value.as_deref().unwrap_or_default(), rest]);
    }
    expanded
}

/// A file as GRUB names it over HTTP, and over the TFTP that it came by.
struct Paths {
    http: Option<String>,
    tftp: Option<String>,
}

fn paths(url: &str, base_url: &str) -> Paths {
    let absolute = if url.contains("://") {
        url.into()
    } else {
        format!("{base_url}/{}", url.trim_start_matches('/'))
    };
    let on_device = |protocol: &str| {
        let (host, path) = absolute.strip_prefix(protocol)?.strip_prefix("://")?.split_once('/')?;
        Some(format!("({protocol},{})/{path}", host.trim_end_matches(":80")))
    };
    let asset = absolute.strip_prefix(base_url).filter(|path| path.starts_with("/assets/"));
    let asset =
        asset.and_then(|path| percent_decode_str(path.split('?').next()?).decode_utf8().ok());
    // Versions of GRUB differ on how an IPv6 address is written.
    let http = on_device("http").filter(|path| asset.is_none() || !path.contains('['));
    Paths { http, tftp: asset.map(String::from).or_else(|| on_device("tftp")) }
}

pub(super) fn boot(target: &Target, request: &Request) -> Result<String, Refusal> {
    let kernel = Image::parse(&target.kernel);
    let given = kernel.arguments.iter().copied().chain(target.args.iter().map(String::as_str));
    let given = words(&given.collect::<Vec<_>>().join(" "));
    // GRUB hands over the initrds itself, and the kernel would look for these on a disk.
    let given: Vec<_> =
        given.iter().map(String::as_str).filter(|it| !it.starts_with("initrd=")).collect();
    let args = boot_interface(&given, request)
        .into_iter()
        .chain(given.iter().map(|it| expand(it, request)));
    let args: String = args.map(|word| format!(" {}", quote(&word))).collect();

    let initrds = target.initrds.iter().map(|entry| Image::parse(entry));
    let (mut by_http, mut by_tftp) = (Vec::new(), Some(Vec::new()));
    for (index, image) in [kernel].into_iter().chain(initrds).enumerate() {
        let Paths { http, tftp } = paths(&expand(image.url, request), &request.base_url);
        // iPXE wraps a file in an archive if a path follows its URL.
        let inside = image.arguments.first().filter(|_| index > 0);
        let word = |path: &String| {
            quote(&inside.map_or_else(|| path.clone(), |it| format!("newc:{it}:{path}")))
        };
        by_http.push(http.as_ref().or(tftp.as_ref()).map(word).ok_or_else(|| {
            let scheme = image.url.split(':').next().unwrap_or_default();
            Refusal::broken(format!(
                "GRUB cannot fetch the profile's {} over {scheme}; put it in the assets directory",
                if index == 0 { "kernel" } else { "initrd" }
            ))
        })?);
        by_tftp = by_tftp.zip(tftp).map(|(paths, path)| [paths, vec![word(&path)]].concat());
    }

    // GRUB goes on after a failure, and must not start a kernel that lacks its initrd.
    let load = |files: &[String]| match &files[1..] {
        [] => format!("if linux {}{args}; then boot; fi\n", files[0]),
        initrds => format!(
            "if linux {}{args}; then if initrd {}; then boot; fi; fi\n",
            files[0],
            initrds.join(" ")
        ),
    };
    let otherwise = by_tftp.as_deref().map_or_else(
        || "echo 'rackboot: put the kernel and initrds in the assets directory if this GRUB has no HTTP'\n".into(),
        load,
    );
    Ok(format!("if insmod http; then\n{}fi\n{otherwise}exit 1\n", load(&by_http)))
}
