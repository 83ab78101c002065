//! The configs of the GRUB that shim loads over TFTP.

use percent_encoding::percent_decode_str;

use super::{Image, Target, boot_interface};
use crate::{
    boot::{Refusal, Request},
    model::{Labels, LocalBoot},
};

/// `grub.cfg`. TFTP has no query, so what GRUB finds out goes in the next file's name.
pub const START: &str = r#"smbios --type 1 --get-uuid 8 --set uuid
smbios --type 1 --get-string 7 --set serial
smbios --type 2 --get-string 7 --set board
source "/rackboot/machine.cfg|$net_default_mac|$grub_cpu|$uuid|$serial|$board"
exit 1
"#;

/// GRUB reports success whatever follows `exit`, unless a distribution has patched it, and firmware
/// then opens its menu. So this starts the disk's own loader: of several, the one written last.
const FIND_LOADER: &str = r#"if [ "$grub_platform" = efi ]; then
  insmod part_gpt
  insmod part_msdos
  insmod fat
  insmod regexp
  insmod chain
  set cpu=x64
  if [ "$grub_cpu" = arm64 ]; then set cpu=aa64; fi
  set best=
  for partition in (hd*,*); do
    set loader=
    for file in $partition/EFI/*/grub$cpu.efi $partition/EFI/BOOT/BOOT$cpu.EFI $partition/EFI/*/shim$cpu.efi; do
      if [ -f "$file" ]; then set loader="$file"; fi
    done
    if [ -n "$loader" ]; then
      if [ -z "$best" -o "$loader" -nt "$best" ]; then set best="$loader"; set root="$partition"; fi
    fi
  done
  if [ -n "$best" ]; then
    regexp --set=root '^\((.*)\)$' "$root"
    if chainloader "$best"; then boot; fi
  fi
fi
"#;

pub(super) fn local_disk(way: LocalBoot) -> String {
    let search = if way == LocalBoot::Exit { "" } else { FIND_LOADER };
    format!("echo \"rackboot: booting from the local disk\"\n{search}exit 1\n")
}

/// The labels in the name that [`START`] asks for.
pub fn facts_in(name: &str) -> Option<Labels> {
    let values = name.trim_start_matches('/').strip_prefix("rackboot/machine.cfg|")?;
    let labels = ["mac", "arch", "uuid", "serial", "board-serial"];
    let pairs = labels.into_iter().zip(values.splitn(labels.len(), '|'));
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

/// Profiles are written for iPXE, so its settings are filled in here. As there, an unknown one is
/// empty.
fn expand(text: &str, request: &Request) -> String {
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
            ("buildarch", _) => request.labels.get("arch").cloned(),
            (label, "uristring") => request
                .labels
                .get(label)
                .map(|value| url::form_urlencoded::byte_serialize(value.as_bytes()).collect()),
            (label, _) => request.labels.get(label).cloned(),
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
