//! Files that lie among the catalog's, and whose name or place keeps them from loading.

use super::kind::{Kind, MAX_DEPTH};
use crate::document::Format;

/// What editors, patches and package managers add to a name, in lower case and less any number.
const BACKUP_ENDINGS: [&str; 15] = [
    "bak", "backup", "old", "orig", "rej", "save", "swp", "swo", "swx", "tmp", "rpmnew", "rpmorig",
    "rpmsave", "pacnew", "pacsave",
];
/// What repositories and desktops keep in any directory, up to the first dot.
const COMPANIONS: [&str; 8] =
    ["readme", "license", "licence", "changelog", "codeowners", "owners", "notice", "lost+found"];

/// What editors leave beside a file.
pub fn is_editors_copy(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_swap =
        name.starts_with('.') && [".swp", ".swo", ".swx"].iter().any(|end| name.ends_with(end));
    is_swap || name.ends_with('~') || (name.starts_with('#') && name.ends_with('#'))
}

/// Whether nobody would expect a file or directory of this name to load.
pub fn is_clutter(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
    let ending = unnumbered.rsplit_once('.').map_or("", |(_, ending)| ending);
    let is_backup = BACKUP_ENDINGS.contains(&ending)
        || ["dpkg-", "ucf-"].iter().any(|tool| ending.starts_with(tool))
        || ["___jb_tmp___", "___jb_old___", ":zone.identifier"]
            .iter()
            .any(|end| name.ends_with(end));
    let is_companion = COMPANIONS.contains(&name.split('.').next().unwrap_or_default())
        || ["thumbs.db", "desktop.ini"].contains(&name.as_str())
        || ending == "md";
    name.starts_with('.')
        || is_editors_copy(&name)
        || is_backup
        || (is_companion && formats_named(&name).next().is_none())
}

/// The formats that any of a name's extensions stands for, as in `a.yaml.txt`.
fn formats_named(path: &str) -> impl Iterator<Item = Format> {
    path.split('.').skip(1).filter_map(|extension| Format::of_extension(extension.trim()))
}

/// The kind that a path was meant to be, going by its first directory.
pub fn intended_kind(path: &str) -> Option<Kind> {
    let dir = path.split('/').next()?;
    let plain = dir.trim().to_lowercase();
    let plain = plain.strip_suffix(".d").unwrap_or(&plain);
    // A template in the wrong directory is reported by the profile that names it.
    let resembles =
        |kind: &Kind| kind.is_document() && strsim::osa_distance(plain, kind.dir()) <= 1;
    Kind::from_dir(dir).or_else(|| Kind::all().find(resembles).filter(|_| !is_clutter(dir)))
}

/// Whether it may be a group that matchbox passed over too, whose machines must boot as they did.
pub fn may_be_matchboxs(path: &str) -> bool {
    intended_kind(path) == Some(Kind::Group)
        && formats_named(path).all(|format| format == Format::Json)
}

/// Why it does not load, and what to do.
pub fn complaint(path: &str, kind: Kind) -> String {
    let (own, (dir, file)) = (kind.dir(), path.split_once('/').unwrap_or((path, "")));
    let (cause, cure) = if file.is_empty() {
        ("it is not a directory that can be listed".into(), "correct it".into())
    } else if path.contains(char::REPLACEMENT_CHARACTER) {
        ("its name is not UTF-8".into(), "rename it".into())
    } else if dir != own {
        (format!("its directory is not named {own}"), format!("move it to {own}/"))
    } else if file.contains('/') && !kind.has_subdirectories() {
        (format!("it is in a subdirectory of {own}/"), "move it up".into())
    } else if path.matches('/').count() >= MAX_DEPTH {
        (format!("it is {MAX_DEPTH} directories deep"), "move it up".into())
    } else {
        (String::from("its name does not end in .yaml, .yml or .json"), String::from("rename it"))
    };
    format!("{path} is not loaded, since {cause}; {cure}, or move it out of the data directory")
}

#[cfg(test)]
mod tests {
    use crate::catalog::{Key, Kind};

    fn kinds(paths: &str) -> impl Iterator<Item = (&str, Option<Kind>)> {
        paths.split('|').map(|path| (path, Key::of_path(path).map(|key| key.kind)))
    }

    #[test]
    fn backups_and_companions_are_passed_over() {
        for (path, kind) in kinds(
            "groups/a.yaml~|groups/.a.yaml.swp|groups/.#a.yaml|groups/#a.yaml#|groups/a.yaml.bak|\
             groups/a.json.BAK|groups/a.yaml.bak.2|groups/a.yaml.bak-20240101|groups/a.yaml.orig|\
             groups/a.yaml.dpkg-dist|groups/a.yaml.rpmnew|groups/.gitkeep|groups/.git/HEAD|\
             groups/..data/a.yaml|groups/README|machines/readme.txt|profiles/os/notes.md|\
             groups/Thumbs.db|groups/a.yaml:Zone.Identifier|groups/v1.bak/a.yaml|groups.bak/a.yaml|\
             .groups/a.yaml|assets/a.yaml|state/rackboot.db|provider/a.json|machines.csv",
        ) {
            assert_eq!(kind, None, "{path}");
        }
    }

    #[test]
    fn anything_else_that_does_not_load_is_a_stray() {
        for (path, kind) in kinds(
            "groups/a.yaml.txt|groups/a|groups/a.yam|groups/a.yaml |groups/a.json.disabled|\
             groups/old|groups/readme.yaml.txt|groups/a.yaml.md|groups/rack/a.yaml|groups|\
             machines/a.jsonc|profiles/a.toml|Groups/a.yaml|group/a.yaml|groups.d/a.yaml|\
             gruops/a.yaml|Machine/a.json|profile/a.json|generic/caf\u{fffd}",
        ) {
            assert_eq!(kind, Some(Kind::Stray), "{path}");
        }
    }
}
