//! What the recorded cases in `tests/data/render` cannot show: messages, limits and additions.

mod configs;
mod engines;
mod labels;
mod limits;
mod mutations;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

const BUTANE: &str = "variant: fcos\nversion: 1.5.0\n";

/// A data directory in memory.
#[derive(Default)]
struct Catalog {
    templates: BTreeMap<String, Result<Template, RenderError>>,
    locals: BTreeMap<String, LocalFile>,
}

impl Catalog {
    /// Takes paths such as `generic/a` and `files/b`.
    fn of(files: &[(&str, &str)]) -> Self {
        let mut catalog = Self::default();
        files.iter().for_each(|(path, text)| catalog.put(path, text.as_bytes()));
        catalog
    }

    fn put(&mut self, path: &str, bytes: &[u8]) {
        let (dir, name) = path.split_once('/').unwrap();
        match TemplateKind::ALL.into_iter().find(|kind| kind.name() == dir) {
            Some(kind) => {
                _ = self.templates.insert(path.into(), Template::compile(kind, name, bytes))
            }
            None => {
                let contents = Bytes::copy_from_slice(bytes);
                self.locals
                    .insert(name.into(), LocalFile { contents, executable: false, link: None });
            }
        }
    }

    fn render(&self, path: &str, variables: &Value) -> Result<Rendered, String> {
        let template = self.templates[path].as_ref().map_err(RenderError::to_string)?;
        template.render(variables.as_object().unwrap(), self).map_err(|error| error.to_string())
    }

    fn text(&self, path: &str, variables: &Value) -> Result<String, String> {
        self.render(path, variables).map(|it| String::from_utf8(it.body.into()).unwrap())
    }
}

impl Files for Catalog {
    fn template(&self, kind: TemplateKind, name: &str) -> Option<Result<&Template, &RenderError>> {
        self.templates.get(&format!("{kind}/{name}")).map(Result::as_ref)
    }

    fn local(&self, path: &str) -> Option<&LocalFile> {
        self.locals.get(path)
    }

    fn tree(&self, dir: &str) -> Vec<(&str, &LocalFile)> {
        let below = |path: &str| dir.is_empty() || path.starts_with(&format!("{dir}/"));
        self.locals.iter().filter(|(path, _)| below(path)).map(|(path, it)| (&**path, it)).collect()
    }
}

fn variables() -> Value {
    json!({
        "name": "node1", "empty": "", "size": 21_000_000, "lines": "a\nb", "keys": ["k1", "k2"],
        "net": {"dns": ["192.0.2.1"], "dhcp": "no", "mtu": 9000},
        "rackboot": {"token": "eyJ.SECRET.sig"},
        "request": {"query": {"os": "installed"}, "raw_query": "os=installed"},
    })
}

fn render(path: &str, source: &str) -> Result<String, String> {
    Catalog::of(&[(path, source)]).text(path, &variables())
}

#[track_caller]
fn assert_fails(outcome: Result<String, String>, wanted: &str) {
    let error = outcome.map(|text| text.len()).expect_err(wanted);
    assert!(error.contains(wanted), "{error:?} lacks {wanted:?}");
}
