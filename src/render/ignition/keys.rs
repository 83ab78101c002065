//! What tells the items of a list apart in spec 3: for finding duplicates, and for merging.

use std::{borrow::Cow, collections::HashSet};

use super::Checked;
use crate::render::{
    error::Problem,
    tree::{Data, Node},
};

/// The key of an item of the list called `list`. Nothing if items may repeat.
fn key<'a>(list: &str, item: &'a Node) -> Option<Cow<'a, str>> {
    let field = match list {
        "options" | "mount_options" | "append" => return None,
        _ if !matches!(item.data, Data::Map(_)) => return Some(item.text().into()),
        "partitions" => match item.get("number").number() {
            // No label holds a colon.
            Some(number) if number != 0 => return Some(format!(":{number}").into()),
            _ => "label",
        },
        "files" | "directories" | "links" => "path",
        "disks" | "filesystems" => "device",
        "merge" | "certificate_authorities" => "source",
        "tang" => "url",
        _ => "name",
    };
    Some(item.get(field).text().into())
}

/// Lists in one family share their keys.
fn family(list: &str) -> &str {
    match list {
        "files" | "directories" | "links" => "files, directories and links",
        "should_exist" | "should_not_exist" => "kernel arguments",
        _ => list,
    }
}

pub fn check_unique(node: &Node) -> Checked {
    let mut seen = HashSet::new();
    for (name, value) in node.entries() {
        check_unique(value)?;
        for item in value.items() {
            check_unique(item)?;
            if let Some(key) = key(name, item)
                && !seen.insert((family(name), key.clone()))
            {
                let message = format!("{{}} comes twice among the {}; keep one", family(name));
                return Err(Problem::new(item.line, message).about(key.trim_start_matches(':')));
            }
        }
    }
    Ok(())
}

/// Lays `child` over `parent`, as Ignition merges configs.
pub fn merge(parent: Node, child: Node) -> Node {
    match (parent.data, child.data) {
        (Data::Map(inherited), Data::Map(mut entries)) => {
            for (name, mut value) in inherited {
                if let Data::List(items) = &mut value.data {
                    // A link takes the place of a file at the same path, and so on.
                    for (other, list) in &entries {
                        if *other != name && family(other) == family(&name) {
                            let taken = |item: &Node| {
                                list.items().iter().any(|it| key(other, it) == key(&name, item))
                            };
                            items.retain(|item| !taken(item));
                        }
                    }
                }
                match entries.iter_mut().find(|(own, _)| *own == name) {
                    Some((_, own)) => *own = merge_field(&name, value, std::mem::take(own)),
                    None => entries.push((name, value)),
                }
            }
            Node { line: child.line, data: Data::Map(entries) }
        }
        (data, Data::Null) => Node { line: parent.line, data },
        (_, data) => Node { line: child.line, data },
    }
}

fn merge_field(name: &str, mut parent: Node, mut child: Node) -> Node {
    let (Data::List(inherited), Data::List(own)) = (&mut parent.data, &mut child.data) else {
        return merge(parent, child);
    };
    let mut items = Vec::new();
    for item in inherited.drain(..) {
        let wanted = key(name, &item);
        let twin = own.iter().position(|it| wanted.is_some() && key(name, it) == wanted);
        items.push(match twin {
            Some(index) => merge(item, own.remove(index)),
            None => item,
        });
    }
    own.splice(..0, items);
    child
}
