//! One compiled file: the choice of engine, and the path from variables to a body.

use std::{borrow::Cow, collections::BTreeSet, sync::OnceLock};

use bytes::Bytes;
use ring::digest;
use serde_json::{Map, Value, json};

use super::{
    LocalFiles, RenderError,
    cloud::{self, Duplicate, Search},
    error::{Problem, Warnings},
    expansion::{Expansion, Output, Source, Uses},
    go::{self, Val},
    handlebars,
    labels::{self, marks},
    resources::{Encodings, Resources},
    stray_bytes, translate,
};
use crate::{
    document::Format,
    model::{TemplateKind, text},
};

/// A body to serve, and what is doubtful about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendered {
    pub body: Bytes,
    pub warnings: Vec<String>,
}

/// The other files that a template may reach.
pub trait Files: LocalFiles + Sync {
    /// Another template, or the reason that it did not compile.
    fn template(&self, kind: TemplateKind, name: &str) -> Option<Result<&Template, &RenderError>>;
}

/// One file of `ignition/`, `cloud/` or `generic/`, compiled once.
#[derive(Debug)]
pub struct Template {
    kind: TemplateKind,
    name: String,
    source: String,
    /// Whether `source` holds stand-ins for bytes that are not UTF-8.
    stray_bytes: bool,
    engine: Engine,
    uses: Uses,
    /// The answer, once it is known to depend on neither variables nor other files.
    constant: OnceLock<Result<Rendered, RenderError>>,
    encodings: Encodings,
}

#[derive(Debug)]
enum Engine {
    None,
    Go(go::Program),
    Handlebars(handlebars::Program),
}

impl Template {
    /// Picks the engine and checks the syntax. The file may be a fragment, so what it holds is
    /// checked only when it is rendered.
    pub fn compile(kind: TemplateKind, name: &str, bytes: &[u8]) -> Result<Self, RenderError> {
        let file = format!("{kind}/{name}");
        let gzip = bytes.starts_with(cloud::GZIP_MAGIC);
        let (source, stray_bytes) = match text::decode(bytes) {
            Ok(source) => (source.into_owned(), false),
            // A kickstart file in Latin-1 is served as matchbox served it.
            Err(_) if kind != TemplateKind::Ignition && !is_marked_utf16(bytes) => {
                (stray_bytes::hide(bytes), true)
            }
            Err(error) => return Err(RenderError::new(&file, 0, &error.to_string())),
        };
        let raw = match kind {
            TemplateKind::Ignition => translate::is_raw(name),
            _ => gzip || (kind == TemplateKind::Cloud && cloud::is_jinja(&source)),
        };
        let mut uses = Uses::default();
        let engine = if raw || !source.contains("{{") {
            Ok(Engine::None)
        } else if name.ends_with(".hbs") {
            handlebars::Program::compile(&source, &mut uses).map(Engine::Handlebars)
        } else {
            go::Program::compile(&source, &mut uses).map(Engine::Go)
        };
        let engine = engine.map_err(|(line, cause)| RenderError::new(&file, line, &cause))?;
        Ok(Self {
            kind,
            name: name.to_owned(),
            source,
            stray_bytes,
            engine,
            uses,
            constant: OnceLock::new(),
            encodings: Encodings::default(),
        })
    }

    /// The children of `rackboot` that the actions name, through includes too. `*` means any.
    pub fn rackboot_keys<'a>(&'a self, files: &'a dyn Files) -> BTreeSet<&'a str> {
        let family = self.family(files).into_iter();
        family.flat_map(|template| template.uses.keys.iter().map(String::as_str)).collect()
    }

    /// The word after each `secrets` in the text. It is a guess, good enough for placeholders.
    pub fn secret_names<'a>(&'a self, files: &'a dyn Files) -> BTreeSet<&'a str> {
        let name = |rest: &'a str| {
            let rest = rest.strip_prefix(['.', ' '])?.trim_start_matches(['"', '[']);
            rest.split(|c: char| c.is_whitespace() || "\"]})|".contains(c)).next()
        };
        let family = self.family(files).into_iter();
        family.flat_map(|it| it.source.split("secrets").skip(1)).filter_map(name).collect()
    }

    /// Adds its text, that of all it includes, and each file or tree of `files/` that a word of those names.
    pub fn hash_inputs(&self, files: &dyn Files, hash: &mut digest::Context) {
        let mut paths = BTreeSet::new();
        for template in self.family(files) {
            let source = &template.source;
            hash.update(&(source.len() as u64).to_be_bytes());
            hash.update(source.as_bytes());
            if self.kind == TemplateKind::Ignition && source.contains("local") {
                let words = source.split(|c: char| c.is_whitespace() || "\"'[]{},".contains(c));
                paths.extend(words.map(|word| word.trim_start_matches("./").trim_matches('/')));
            }
        }
        for path in paths.into_iter().filter(|path| !path.is_empty()) {
            let file = files.local(path).map(|file| (path, file));
            for (path, file) in files.tree(path).into_iter().chain(file) {
                // These can be large, and are hashed for every machine of a list.
                let mut sum = flate2::Crc::new();
                sum.update(&file.contents);
                let about = (path, file.executable, &file.link, sum.amount(), sum.sum());
                hash.update(json!(about).to_string().as_bytes());
            }
        }
    }

    /// This file, and all that it may include.
    fn family<'a>(&'a self, files: &'a dyn Files) -> Vec<&'a Self> {
        let (mut family, mut next) = (vec![self], 0);
        while let Some(&template) = family.get(next) {
            for name in &template.uses.includes {
                if let Some(Ok(included)) = template.find(name, files)
                    && family.iter().all(|it| it.name != included.name)
                {
                    family.push(included);
                }
            }
            next += 1;
        }
        family
    }

    /// The body to serve: expanded, translated and checked.
    pub fn render(
        &self,
        variables: &Map<String, Value>,
        files: &dyn Files,
    ) -> Result<Rendered, RenderError> {
        if let Some(answer) = self.constant.get() {
            return answer.clone();
        }
        let output = self.run(variables, files, |text| self.is_document(text))?;
        let resources = Resources::new(files, &self.encodings);
        let answer = self.finish(&output, &resources);
        if matches!(self.engine, Engine::None) && !resources.read_files() {
            return self.constant.get_or_init(|| answer).clone();
        }
        answer
    }

    /// The template step alone, for cloud-init's YAML that is served as it comes out.
    pub fn expand(
        &self,
        variables: &Map<String, Value>,
        files: &dyn Files,
    ) -> Result<Rendered, RenderError> {
        if self.stray_bytes {
            return Err(self.error(0, "is not UTF-8 or UTF-16 text; save the file as UTF-8"));
        }
        let output = self.run(variables, files, |_| true)?;
        let warnings = self.locate_duplicates(&Search::in_yaml(&output.text), &output);
        Ok(Rendered { body: output.text.into(), warnings })
    }

    /// Whether what it gave is meant as YAML or JSON.
    fn is_document(&self, text: &str) -> bool {
        let is_named_so =
            || self.name.split('.').skip(1).any(|part| Format::of_extension(part).is_some());
        match self.kind {
            TemplateKind::Ignition => true,
            _ if text.starts_with("#cloud-config") => true,
            TemplateKind::Cloud => false,
            TemplateKind::Generic => !text.starts_with("#!") && is_named_so(),
        }
    }

    /// Runs the engine, and refuses output in which a request's label is more than text.
    fn run(
        &self,
        variables: &Map<String, Value>,
        files: &dyn Files,
        is_document: impl FnOnce(&str) -> bool,
    ) -> Result<Output, RenderError> {
        if matches!(self.engine, Engine::None) {
            return Ok(Output { text: self.source.clone(), marks: Vec::new() });
        }
        let marked = labels::mark_request(variables);
        let mut output = self.expand_with(Val::Map(&marked), files, &Expansion::new(&marked), 0)?;
        if matches!(marked, Cow::Owned(_)) && marks::any_in(&output.text) {
            let checked = labels::check(&output.text, is_document(&output.text));
            let real = checked.map_err(|problem| self.locate(&problem, &output))?;
            output.replace_text(real);
        }
        if self.kind == TemplateKind::Cloud {
            labels::check_mime(&output.text, variables)
                .map_err(|problem| self.locate(&problem, &output))?;
        }
        Ok(output)
    }

    fn expand_with<'a>(
        &'a self,
        data: Val<'a>,
        files: &dyn Files,
        expansion: &Expansion<'a>,
        depth: usize,
    ) -> Result<Output, RenderError> {
        let source = Running { template: self, files };
        match &self.engine {
            Engine::None => Ok(Output { text: self.source.clone(), marks: Vec::new() }),
            Engine::Go(program) => program.run(&source, data, expansion, depth),
            Engine::Handlebars(program) => program.run(&source, &data, expansion, depth),
        }
    }

    /// The file that `include` means: one beside this file, or else one from the top of its kind.
    fn find<'a>(
        &self,
        name: &str,
        files: &'a dyn Files,
    ) -> Option<Result<&'a Template, &'a RenderError>> {
        let beside = self.name.rsplit_once('/').map(|(dir, _)| format!("{dir}/{name}"));
        beside
            .and_then(|path| files.template(self.kind, &path))
            .or_else(|| files.template(self.kind, name))
    }

    /// The file to include, compiled or not, or else what is wrong with the `include` itself.
    fn included<'a>(
        &self,
        name: &str,
        files: &'a dyn Files,
    ) -> Result<Result<&'a Template, RenderError>, String> {
        let message = match self.find(name, files) {
            Some(Ok(other)) if other.stray_bytes && !self.stray_bytes => {
                "the included file {} is not UTF-8 text; save it as UTF-8".to_owned()
            }
            Some(other) => return Ok(other.map_err(RenderError::clone)),
            None => format!(
                "the included file {{}} is not in {}/; create it or correct the name",
                self.kind
            ),
        };
        Err(Problem::new(0, message).about(name).describe(&self.source))
    }

    fn error(&self, line: usize, cause: &str) -> RenderError {
        RenderError::new(&format!("{}/{}", self.kind, self.name), line, cause)
    }

    fn finish(&self, output: &Output, resources: &Resources) -> Result<Rendered, RenderError> {
        let (mut warnings, mut duplicates) = (Warnings::default(), Vec::new());
        let text = &output.text;
        let bytes =
            || if self.stray_bytes { stray_bytes::restore(text) } else { text.as_bytes().to_vec() };
        let body = match self.kind {
            TemplateKind::Generic => Ok(bytes()),
            TemplateKind::Cloud => {
                let body = bytes();
                cloud::check(&body, &mut warnings).map(|found| {
                    duplicates = self.locate_duplicates(&found, output);
                    body
                })
            }
            TemplateKind::Ignition => {
                translate::to_ignition(&self.name, text, resources, &mut warnings)
                    .map(|json| Cow::into_owned(json).into_bytes())
            }
        };
        let locate = |problem: &Problem| self.locate(problem, output);
        let warnings = warnings.0.iter().map(|problem| locate(problem).to_string());
        Ok(Rendered {
            body: Bytes::from(body.map_err(|problem| locate(&problem))?),
            warnings: warnings.chain(duplicates).collect(),
        })
    }

    fn locate_duplicates(&self, duplicates: &[Duplicate], output: &Output) -> Vec<String> {
        let warning = |duplicate: &Duplicate| {
            let source_lines = match &self.engine {
                Engine::None => Some(duplicate.lines),
                Engine::Go(_) if duplicate.within.is_none() => {
                    Some(duplicate.lines.map(|line| output.source_line(line, &self.source)))
                }
                _ => None,
            };
            self.error(0, &duplicate.describe(&self.source, source_lines)).to_string()
        };
        duplicates.iter().map(warning).collect()
    }

    /// Turns a line of the rendered text into the line of the template that wrote it.
    fn locate(&self, problem: &Problem, output: &Output) -> RenderError {
        let cause = problem.describe(&self.source);
        match (&self.engine, problem.line) {
            (Engine::None, line) | (_, line @ 0) => self.error(line, &cause),
            (Engine::Go(_), line) => self.error(output.source_line(line, &self.source), &cause),
            (Engine::Handlebars(_), line) => {
                self.error(0, &format!("line {line} as rendered: {cause}"))
            }
        }
    }
}

/// A template, with the files that it may include.
struct Running<'a> {
    template: &'a Template,
    files: &'a dyn Files,
}

impl Source for Running<'_> {
    fn error(&self, line: usize, cause: &str) -> RenderError {
        self.template.error(line, cause)
    }

    fn spells(&self, c: char, offset: usize) -> bool {
        self.template.source.get(offset..).is_some_and(|rest| rest.starts_with(c))
    }

    fn include(
        &self,
        name: &str,
        data: Val<'_>,
        expansion: &Expansion<'_>,
        depth: usize,
    ) -> Result<Result<Output, RenderError>, String> {
        let other = self.template.included(&marks::restore(name), self.files)?;
        Ok(other.and_then(|other| other.expand_with(data, self.files, expansion, depth)))
    }
}

fn is_marked_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}
