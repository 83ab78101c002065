//! Which files of a crate use each other's items.
//!
//! A name is followed through re-exports to the file that defines it. A method is seen only where
//! its type is plain: as `self.method()`, `Self::method` or `Type::method`.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{ImplItem, Item, UseTree, Visibility};

/// The segments of a path. A module's starts below `crate`.
type Path = Vec<String>;
/// For each file, the files that it uses, and the names that it takes from each.
pub type Graph = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What `use` brings in, by its name here.
    aliases: BTreeMap<String, Path>,
    globs: Vec<Path>,
    used: BTreeSet<Path>,
    /// A type, and a method that an `impl` here gives it.
    methods: Vec<(Path, String)>,
}

impl Module {
    fn read(file: &str, text: &str) -> Self {
        let mut module = Self { file: file.into(), ..Self::default() };
        let parsed = syn::parse_file(text).unwrap_or_else(|error| panic!("{file}: {error}"));
        parsed.items.iter().for_each(|item| module.add(item));
        module
    }

    fn add(&mut self, item: &Item) {
        let (tokens, mut own_type) = (item.to_token_stream(), Path::new());
        let name = match item {
            Item::Use(item) => {
                let is_reexport = !matches!(item.vis, Visibility::Inherited);
                return self.add_use(&item.tree, Path::new(), is_reexport);
            }
            Item::Mod(item) => {
                let is_test = |attribute: &syn::Attribute| {
                    attribute.path().is_ident("cfg")
                        && attribute.to_token_stream().to_string().contains("test")
                };
                if item.content.is_none() || item.attrs.iter().any(is_test) {
                    return;
                }
                Some(&item.ident)
            }
            Item::Impl(item) => {
                if let syn::Type::Path(path) = &*item.self_ty {
                    own_type =
                        path.path.segments.iter().map(|part| part.ident.to_string()).collect();
                }
                for member in &item.items {
                    if let ImplItem::Fn(method) = member {
                        self.methods.push((own_type.clone(), method.sig.ident.to_string()));
                    }
                }
                None
            }
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Macro(item) => item.ident.as_ref(),
            Item::Static(item) => Some(&item.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        self.defined.extend(name.map(ToString::to_string));
        self.add_paths(tokens, &own_type);
    }

    fn add_use(&mut self, tree: &UseTree, mut path: Path, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(&step.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.add_use(tree, path.clone(), is_reexport));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        // A trait is used without being named again.
        self.used.extend((!is_reexport).then(|| path.clone()));
        self.aliases.insert(alias.unwrap_or(path[path.len() - 1].clone()), path);
    }

    /// Reads tokens, and not syntax, so as to see inside macros.
    fn add_paths(&mut self, tokens: TokenStream, own_type: &Path) {
        let tokens = Vec::from_iter(tokens);
        let mut path = Path::new();
        for (at, token) in tokens.iter().enumerate() {
            match (token, &tokens[..at]) {
                (TokenTree::Group(group), _) => self.add_paths(group.stream(), own_type),
                (TokenTree::Ident(name), [.., TokenTree::Punct(first), TokenTree::Punct(_)])
                    if first.as_char() == ':' && first.spacing() == Spacing::Joint =>
                {
                    path.push(name.to_string());
                }
                (TokenTree::Ident(name), [.., receiver, TokenTree::Punct(dot)])
                    if dot.as_char() == '.' && !matches!(receiver, TokenTree::Punct(_)) =>
                {
                    let is_own_method = matches!(receiver, TokenTree::Ident(word) if word == "self")
                        && matches!(tokens.get(at + 1), Some(TokenTree::Group(_)));
                    if is_own_method {
                        self.used.insert([own_type.clone(), vec![name.to_string()]].concat());
                    }
                }
                (TokenTree::Ident(name), _) => {
                    let next =
                        if name == "Self" { own_type.clone() } else { vec![name.to_string()] };
                    self.used.insert(std::mem::replace(&mut path, next));
                }
                _ => {}
            }
        }
        self.used.insert(path);
    }
}

struct Crate(BTreeMap<Path, Module>);

impl Crate {
    /// The module that defines what `path` names in the module `from`, and the path from there on,
    /// which is empty if it names that module. `None` for what is not of this crate.
    fn resolve(&self, from: &[String], path: &[String], depth: usize) -> Option<(Path, Path)> {
        let module = self.0.get(from).filter(|_| depth < 16)?;
        let Some((first, rest)) = path.split_first() else {
            return Some((from.into(), Vec::new()));
        };
        let child = [from, &path[..1]].concat();
        let through = |start: &[String], rest: &[String]| {
            self.resolve(from, &[start, rest].concat(), depth + 1)
        };
        // A function may share its name with a module, and only a module has anything after it.
        let is_child = self.0.contains_key(&child);
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth),
            "self" => self.resolve(from, rest, depth),
            "super" => self.resolve(from.split_last()?.1, rest, depth),
            _ if is_child && !rest.is_empty() => self.resolve(&child, rest, depth),
            _ if module.defined.contains(first) => Some((from.into(), path.into())),
            _ if module.aliases.contains_key(first) => through(&module.aliases[first], rest),
            _ if is_child => Some((child, Vec::new())),
            _ => module.globs.iter().filter(|glob| glob[0] != *first).find_map(|glob| {
                through(glob, path).filter(|(_, name)| name.first() == Some(first))
            }),
        }
    }
}

/// `files` are the texts of a crate, under their paths from its `src`.
pub fn graph(files: &[(String, String)]) -> Graph {
    let module = |(file, text): &(String, String)| {
        let segments = file.trim_end_matches(".rs").split('/');
        let path = segments.filter(|name| !["mod", "lib", "main"].contains(name)).map(String::from);
        (path.collect(), Module::read(file, text))
    };
    let whole = Crate(files.iter().map(module).collect());
    let mut methods = BTreeMap::new();
    for (from, module) in &whole.0 {
        for (own_type, method) in &module.methods {
            let path = [own_type.clone(), vec![method.clone()]].concat();
            methods.extend(whole.resolve(from, &path, 0).map(|item| (item, &module.file)));
        }
    }
    let mut graph = Graph::new();
    for (from, module) in &whole.0 {
        let used = graph.entry(module.file.clone()).or_default();
        for item in module.used.iter().filter_map(|path| whole.resolve(from, path, 0)) {
            let (home, name) = &item;
            let of_method = methods.get(&item).map(|file| (*file, name.join("::")));
            let of_item = name.first().map(|name| (&whole.0[home].file, name.clone()));
            for (file, name) in of_item.into_iter().chain(of_method) {
                if *file != module.file {
                    used.entry(file.clone()).or_default().insert(name);
                }
            }
        }
    }
    graph
}

/// Each largest set of files that all lead to each other.
pub fn circles(graph: &Graph) -> BTreeSet<Vec<&str>> {
    let reached = |start: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(graph[start].keys()));
        while let Some(file) = next.pop() {
            if seen.insert(file.as_str()) {
                next.extend(graph[file].keys());
            }
        }
        seen
    };
    let reach = BTreeMap::from_iter(graph.keys().map(|file| (file.as_str(), reached(file))));
    let circle = |(file, others): (&&str, &BTreeSet<_>)| {
        Vec::from_iter(others.iter().copied().filter(|other| reach[other].contains(file)))
    };
    reach.iter().map(circle).filter(|circle| !circle.is_empty()).collect()
}
