//! Files, directories and links.

use std::collections::HashSet;

use super::{Checked, Checker, Spec, refuse};
use crate::render::tree::Node;

/// A path without empty parts, `.` or any `..` that can be resolved.
pub fn clean_path(path: &str) -> String {
    let absolute = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if absolute => {}
            _ => parts.push(part),
        }
    }
    match (absolute, parts.join("/")) {
        (true, path) => format!("/{path}"),
        (false, path) if path.is_empty() => ".".to_owned(),
        (false, path) => path,
    }
}

impl Checker<'_> {
    pub(super) fn path(&self, path: &Node) -> Checked {
        let text = path.text();
        refuse(text.is_empty(), path, "a path or device is missing; add it")?;
        refuse(!text.starts_with('/'), path, "the path {} is relative; start it with /")?;
        let unclean =
            text != "/" && text[1..].split('/').any(|part| matches!(part, "" | "." | ".."));
        refuse(
            self.is_v3() && unclean,
            path,
            "the path {} is not in its simplest form; remove any //, /./, /../ or final /",
        )
    }

    pub(super) fn nodes(&mut self, config: &Node) -> Checked {
        let storage = config.get("storage");
        let [files, directories, links] =
            ["files", "directories", "links"].map(|list| storage.get(list).items());
        let all = || files.iter().chain(directories).chain(links);
        all().try_for_each(|node| self.node(node, storage))?;
        files.iter().try_for_each(|file| self.file(file))?;
        for target in links.iter().map(|link| link.field("target")) {
            refuse(!target.is_set(), &target, "a link has no target; add one")?;
        }
        if !self.is_v3() {
            return Ok(());
        }
        let link_paths: HashSet<&str> = links.iter().map(|link| link.get("path").text()).collect();
        let unit_paths = unit_paths(config);
        for path in all().map(|node| node.get("path")) {
            let text = path.text();
            let below_link =
                text.match_indices('/').any(|(at, _)| link_paths.contains(&text[..at]));
            refuse(
                below_link,
                path,
                "the path {} goes through a link that this config makes; use the link's target",
            )?;
            refuse(
                unit_paths.contains(text),
                path,
                "the path {} is also written by systemd.units; keep one of the two",
            )?;
        }
        let directories = directories.iter().map(|it| it.get("path").text()).collect();
        links.iter().try_for_each(|link| self.link(link, &directories))
    }

    fn node(&mut self, node: &Node, storage: &Node) -> Checked {
        self.path(&node.field("path"))?;
        let mode = node.get("mode");
        let bits = mode.number().unwrap_or(0);
        refuse(
            !(0..=0o7777).contains(&bits),
            mode,
            "the mode is out of range; use one such as 0644, which is 420 in JSON",
        )?;
        self.warn(
            bits > 0o777 && self.is_v3() && self.spec < Spec(3, 6),
            mode,
            "setuid, setgid and sticky bits are dropped before spec 3.6; raise the version",
        );
        for owner in [node.get("user"), node.get("group")] {
            let both = owner.has("id") && owner.get("name").is_set();
            refuse(both, owner, "an owner has both an id and a name; keep one")?;
        }
        if !self.is_v3() {
            let name = node.field("filesystem");
            refuse(
                !name.is_set(),
                &name,
                "a file, directory or link names no filesystem; add \"filesystem: root\"",
            )?;
            let mut declared =
                storage.get("filesystems").items().iter().map(|it| it.get("name").text());
            let known = name.text() == "root" || declared.any(|it| it == name.text());
            self.warn(
                !known,
                &name,
                "the filesystem {} is not in this config; declare it, or use root",
            );
        }
        Ok(())
    }

    fn file(&mut self, file: &Node) -> Checked {
        let overwrite = file.get("overwrite");
        if self.is_v3() {
            let empty = !file.get("contents").has("source");
            refuse(
                overwrite.is_set() && empty,
                overwrite,
                "overwrite needs contents; add them, or remove it",
            )?;
        } else {
            let both = overwrite.is_set() && file.get("append").is_set();
            refuse(both, overwrite, "a file has both overwrite and append; keep one")?;
        }
        self.resource(file.get("contents"))?;
        file.get("append").items().iter().try_for_each(|part| self.resource(part))
    }

    fn link(&mut self, link: &Node, directories: &HashSet<&str>) -> Checked {
        let target = link.field("target");
        if link.get("hard").is_set() {
            let base = if target.text().starts_with('/') { "" } else { link.get("path").text() };
            let path = clean_path(&format!("{base}/{}", target.text()));
            refuse(
                directories.contains(&*path),
                &target,
                "a hard link points at the directory {}; make it a symbolic link",
            )?;
            let owned = ["user", "group"].iter().any(|key| !link.get(key).entries().is_empty());
            self.warn(owned, link, "a hard link's owner is ignored; set it on the target");
        }
        Ok(())
    }
}

fn unit_paths(config: &Node) -> HashSet<String> {
    let mut paths = HashSet::new();
    for unit in config.at("systemd.units").items() {
        let path = format!("/etc/systemd/system/{}", unit.get("name").text());
        for dropin in unit.get("dropins").items().iter().filter(|it| it.get("contents").is_set()) {
            paths.insert(format!("{path}.d/{}", dropin.get("name").text()));
        }
        if unit.get("contents").is_set() {
            paths.insert(path);
        }
    }
    paths
}
