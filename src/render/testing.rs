//! What the tests and the fuzz targets share.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::Value;

use bytes::Bytes;

use super::*;
use crate::model::TemplateKind;

/// Each recorded input, with a name that chooses its kind.
pub static RECORDED: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
    let files = [
        ("ignition/a.bu", include_str!("../../tests/data/render/butane.jsonl")),
        ("ignition/a.yaml", include_str!("../../tests/data/render/container-linux.jsonl")),
        ("ignition/a.ign", include_str!("../../tests/data/render/ignition.jsonl")),
        ("generic/a", include_str!("../../tests/data/render/go.jsonl")),
    ];
    let input =
        |line| serde_json::from_str::<Value>(line).unwrap()["input"].as_str().unwrap().into();
    files.iter().flat_map(|(path, all)| all.lines().map(|line| (*path, input(line)))).collect()
});

/// A data directory in memory.
#[derive(Default)]
pub struct Catalog {
    pub templates: BTreeMap<String, Result<Template, RenderError>>,
    pub locals: BTreeMap<String, LocalFile>,
}

impl Catalog {
    /// Takes paths such as `generic/a` and `files/b`.
    pub fn of(files: &[(&str, &str)]) -> Self {
        let mut catalog = Self::default();
        files.iter().for_each(|(path, text)| catalog.put(path, text.as_bytes()));
        catalog
    }

    pub fn put(&mut self, path: &str, bytes: &[u8]) {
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

    pub fn render(&self, path: &str, variables: &Value) -> Result<Rendered, String> {
        let template = self.templates[path].as_ref().map_err(RenderError::to_string)?;
        template.render(variables.as_object().unwrap(), self).map_err(|error| error.to_string())
    }

    pub fn text(&self, path: &str, variables: &Value) -> Result<String, String> {
        self.render(path, variables).map(|it| String::from_utf8(it.body.into()).unwrap())
    }
}

impl Files for Catalog {
    fn template(&self, kind: TemplateKind, name: &str) -> Option<Result<&Template, &RenderError>> {
        self.templates.get(&format!("{kind}/{name}")).map(Result::as_ref)
    }
}

impl LocalFiles for Catalog {
    fn local(&self, path: &str) -> Option<&LocalFile> {
        self.locals.get(path)
    }

    fn tree(&self, dir: &str) -> Vec<(&str, &LocalFile)> {
        let below = |path: &str| dir.is_empty() || path.starts_with(&format!("{dir}/"));
        self.locals.iter().filter(|(path, _)| below(path)).map(|(path, it)| (&**path, it)).collect()
    }
}
