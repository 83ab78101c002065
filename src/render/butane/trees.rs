//! `storage.trees`: a directory of `files/`, laid into the machine's filesystem.

use std::collections::{HashMap, HashSet};

use super::contents::set_source;
use crate::render::{
    LocalFile,
    error::Problem,
    ignition::{Spec, clean_path, refuse},
    resources::Resources,
    tree::{Node, map},
};

const FILES: &str = "storage.files";
const DIRECTORIES: &str = "storage.directories";
const LINKS: &str = "storage.links";

pub fn expand(config: &mut Node, resources: &Resources) -> Result<(), Problem> {
    let trees = config.find_mut("storage").map(|storage| storage.take("trees")).unwrap_or_default();
    if !trees.is_set() {
        return Ok(());
    }
    let mut places = HashMap::new();
    for list in [FILES, DIRECTORIES, LINKS] {
        for (index, node) in config.at(list).items().iter().enumerate() {
            places.insert(node.get("path").text().to_owned(), (list, index));
        }
    }
    let mut planter = Planter { config, places, resources };
    trees.items().iter().try_for_each(|tree| planter.tree(tree))
}

struct Planter<'a> {
    config: &'a mut Node,
    /// The list that holds each path, and its index there.
    places: HashMap<String, (&'static str, usize)>,
    resources: &'a Resources<'a>,
}

impl Planter<'_> {
    fn tree(&mut self, tree: &Node) -> Result<(), Problem> {
        let local = tree.field("local");
        refuse(!local.is_set(), &local, "a tree has no local directory; name one under files/")?;
        let base = Some(tree.get("path").text()).filter(|path| !path.is_empty()).unwrap_or("/");
        let path_of = |relative: &str| clean_path(&format!("{base}/{relative}"));
        // Ignition makes plain directories by itself.
        let owned = ["user", "group"].iter().any(|key| !tree.get(key).entries().is_empty());
        let list_directories = owned || tree.has("dir_mode");
        let mut listed = HashSet::new();
        for (relative, file) in self.resources.tree(&local)? {
            let parents = relative.match_indices('/').map(|(at, _)| &relative[..at]);
            for parent in [""].into_iter().chain(parents) {
                if list_directories && listed.insert(parent) {
                    let path = path_of(parent);
                    let directory = self.node(tree, DIRECTORIES, &path, |_| true)?;
                    directory.set("mode", tree.get("dir_mode").number().unwrap_or(0o755));
                }
            }
            self.file(tree, &path_of(relative), file)?;
        }
        Ok(())
    }

    fn file(&mut self, tree: &Node, path: &str, file: &LocalFile) -> Result<(), Problem> {
        if let Some(target) = &file.link {
            self.node(tree, LINKS, path, |it| it.get("target").is_set())?.set("target", &**target);
            return Ok(());
        }
        let resources = self.resources;
        let node = self.node(tree, FILES, path, |it| it.at("contents.source").is_set())?;
        let mut contents = node.take("contents");
        // Trees came with spec 3.1, and every spec since encodes alike.
        set_source(&mut contents, &file.contents, Spec(3, 1), resources);
        node.set("contents", contents);
        if !node.has("mode") {
            let usual = if file.executable { 0o755 } else { 0o644 };
            node.set("mode", tree.get("file_mode").number().unwrap_or(usual));
        }
        Ok(())
    }

    /// The config's own entry for a path, which may set its mode or owner, or else a new one.
    fn node(
        &mut self,
        tree: &Node,
        list: &'static str,
        path: &str,
        is_complete: fn(&Node) -> bool,
    ) -> Result<&mut Node, Problem> {
        let index = match self.places.get(path) {
            Some(&(own, index))
                if own == list && !is_complete(&self.config.at(list).items()[index]) =>
            {
                index
            }
            Some(_) => {
                let cause =
                    "the tree writes {}, which the config already has; remove one of the two";
                return Err(Problem::new(tree.line, cause).about(path));
            }
            None => {
                let index = self.config.at(list).items().len();
                let node =
                    map! { "path": path, "user": tree.get("user"), "group": tree.get("group") };
                self.config.push(list, node.placed(tree.line));
                self.places.insert(path.to_owned(), (list, index));
                index
            }
        };
        Ok(&mut self.config.each_mut(list)[index])
    }
}
