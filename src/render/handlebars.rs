//! Handlebars, strict and without HTML escaping.

use std::{io, sync::LazyLock};

use handlebars::{
    Context, Handlebars, Helper, HelperDef, Path, PathSeg, RenderContext, RenderErrorReason,
    Renderable, ScopedJson, TemplateErrorReason,
    template::{HelperTemplate, Parameter, TemplateElement},
};
use serde_json::Value;

use super::{
    RenderError,
    expansion::{
        Expansion, MAX_OUTPUT, Output, STEP, Source, SyntaxError, TOO_LONG, Uses, check_depth,
    },
    go::Val,
    helpers,
    labels::{self, marks},
    nesting, spell_out_numbers,
};

/// The library takes about this many times the stack of the Go engine for one level.
const LEVEL_COST: usize = 4;
/// A helper that ends every block. Loops that print nothing spend their work through it.
const METER: &str = "rackboot-meter";

static REGISTRY: LazyLock<Handlebars<'static>> = LazyLock::new(|| {
    let mut registry = Handlebars::new();
    registry.set_strict_mode(true);
    registry.register_escape_fn(handlebars::no_escape);
    registry
});

#[derive(Debug)]
pub struct Program {
    tree: handlebars::Template,
    nesting: usize,
}

impl Program {
    pub fn compile(source: &str, uses: &mut Uses) -> Result<Self, SyntaxError> {
        let nesting::Outline { deepest: nesting, cuts } = nesting::of_handlebars(source)?;
        let mut tree = compile_in_pieces(source, &cuts)?;
        let meter = compile(&["{{", METER, "}}"].concat())?.elements;
        Survey { uses, meter }.block(&mut tree, 0)?;
        Ok(Self { tree, nesting })
    }

    pub fn run(
        &self,
        template: &dyn Source,
        data: &Val,
        expansion: &Expansion,
        depth: usize,
    ) -> Result<Output, RenderError> {
        let depth = depth + (self.nesting + 2) * LEVEL_COST;
        check_depth(depth).map_err(|cause| template.error(0, cause))?;
        let functions = Functions { template, expansion, depth };
        let mut context = Context::null();
        *context.data_mut() = data.to_json();
        let mut state = RenderContext::new(None);
        for name in helpers::NAMES.into_iter().chain(["include", "log", METER]) {
            state.register_local_helper(name, Box::new(functions));
        }
        if labels::is_marked(expansion.variables) {
            for name in ["eq", "ne", "len", "lookup"] {
                state.register_local_helper(name, Box::new(SeesThroughMarks));
            }
        }
        let mut sink = Sink { text: String::new(), expansion };
        match self.tree.render(&REGISTRY, &context, &mut state, &mut sink) {
            Ok(()) => Ok(Output { text: sink.text, marks: Vec::new() }),
            Err(error) => Err(explain(template, &error)),
        }
    }
}

fn compile(source: &str) -> Result<handlebars::Template, SyntaxError> {
    handlebars::Template::compile(source).map_err(|error| {
        let cause = match error.reason() {
            TemplateErrorReason::InvalidSyntax(_) => {
                "this is not Handlebars; close each {{ and block, write keys with no leading dot, \
                 and write \\{{ for two braces"
                    .to_owned()
            }
            reason => format!("{reason}; correct the template"),
        };
        (error.pos().map_or(0, |(line, _)| line), cause)
    })
}

fn compile_in_pieces(source: &str, cuts: &[usize]) -> Result<handlebars::Template, SyntaxError> {
    let (mut whole, mut start, mut lines) = (handlebars::Template::new(), 0, 0);
    for end in cuts.iter().copied().chain([source.len()]) {
        // It stands for the text that follows, since a tag at the very end is trimmed differently.
        let next = if end < source.len() { "x" } else { "" };
        let mut piece = compile(&[&source[start..end], next].concat())
            .map_err(|(line, cause)| (line + lines, cause))?;
        if let Some(TemplateElement::RawString(text)) = piece.elements.last_mut() {
            text.truncate(text.len().saturating_sub(next.len()));
        }
        move_down(&mut piece, lines);
        whole.elements.extend(piece.elements);
        whole.mapping.extend(piece.mapping);
        (start, lines) = (end, lines + source[start..end].matches('\n').count());
    }
    Ok(whole)
}

fn move_down(tree: &mut handlebars::Template, lines: usize) {
    tree.mapping.iter_mut().for_each(|place| place.0 += lines);
    for element in &mut tree.elements {
        if let TemplateElement::HelperBlock(call) = element {
            call.template
                .iter_mut()
                .chain(&mut call.inverse)
                .for_each(|tree| move_down(tree, lines));
        }
    }
}

fn explain(template: &dyn Source, error: &handlebars::RenderError) -> RenderError {
    let cause = match error.reason() {
        RenderErrorReason::MissingVariable(Some(key)) => format!(
            "the key \"{key}\" is missing; add it to the group's metadata, or test it with #if"
        ),
        RenderErrorReason::MissingVariable(None) => {
            "a key that this line looks up is missing; add it to the group's metadata".to_owned()
        }
        RenderErrorReason::HelperNotFound(name) => {
            format!("there is no helper \"{name}\"; see docs/templates.md for those that exist")
        }
        RenderErrorReason::IOError(error) => {
            match error.get_ref().and_then(|inner| inner.downcast_ref::<RenderError>()) {
                Some(included) => return included.clone(),
                None => error.to_string(),
            }
        }
        RenderErrorReason::Other(cause) => cause.clone(),
        reason => format!("{reason}; correct the template"),
    };
    let explained = template.error(error.line_no.unwrap_or(0), &cause);
    match error.reason() {
        RenderErrorReason::MissingVariable(key) => explained.lacking(key.as_deref().unwrap_or("")),
        _ => explained,
    }
}

/// Walks a new template once: notes what it uses, and puts a meter in each block.
struct Survey<'a> {
    uses: &'a mut Uses,
    meter: Vec<TemplateElement>,
}

impl Survey<'_> {
    fn block(&mut self, tree: &mut handlebars::Template, line: usize) -> Result<(), SyntaxError> {
        for (index, element) in tree.elements.iter_mut().enumerate() {
            self.element(element, tree.mapping.get(index).map_or(line, |place| place.0))?;
        }
        Ok(())
    }

    fn element(&mut self, element: &mut TemplateElement, line: usize) -> Result<(), SyntaxError> {
        match element {
            TemplateElement::RawString(_) | TemplateElement::Comment(_) => Ok(()),
            TemplateElement::Expression(call)
            | TemplateElement::HtmlExpression(call)
            | TemplateElement::HelperBlock(call) => self.call(call, line),
            // A partial can call itself with no limit.
            _ => Err((line, "partials and decorators are not supported; use include".into())),
        }
    }

    fn call(&mut self, call: &mut HelperTemplate, line: usize) -> Result<(), SyntaxError> {
        match (call.name.as_name(), call.params.as_slice()) {
            (Some("include"), [Parameter::Literal(Value::String(name)), ..]) => {
                self.uses.includes.insert(name.clone());
            }
            (Some("include"), [_, ..]) => self.uses.anything(),
            (Some("lookup"), [_, Parameter::Literal(key)]) if key == "rackboot" => {
                self.uses.anything();
            }
            _ => {}
        }
        let parameters = call.params.iter_mut().chain(call.hash.values_mut());
        for parameter in parameters.chain([&mut call.name]) {
            match parameter {
                Parameter::Name(name) => self.uses.path(name.split(['.', '/'])),
                Parameter::Path(Path::Relative((segments, _))) => {
                    self.uses.path(segments.iter().filter_map(|segment| match segment {
                        PathSeg::Named(name) => Some(name.as_str()),
                        _ => None,
                    }));
                }
                Parameter::Subexpression(inner) => self.element(&mut inner.element, line)?,
                // `eq` compares numbers by their spelling.
                Parameter::Literal(value) => spell_out_numbers(value),
                _ => {}
            }
        }
        let repeats = call.name.as_name() == Some("each");
        for tree in call.template.iter_mut().chain(&mut call.inverse) {
            self.block(tree, line)?;
            if repeats {
                tree.elements.extend(self.meter.iter().cloned());
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Functions<'a> {
    template: &'a dyn Source,
    expansion: &'a Expansion<'a>,
    depth: usize,
}

impl HelperDef for Functions<'_> {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, handlebars::RenderError> {
        let other = |cause: &str| RenderErrorReason::Other(cause.to_owned());
        let name = helper.name();
        let mut parameters: Vec<_> = helper.params().iter().collect();
        // Handlebars habit puts the value first. A literal second leaves no doubt which is which.
        if let [first, second] = parameters[..]
            && name != "include"
            && first.try_get_constant_value().is_none()
            && second.try_get_constant_value().is_some_and(|it| name == "default" || it.is_number())
        {
            parameters.reverse();
        }
        let needed = if name == "default" { 1 } else { parameters.len() };
        if let Some(missing) = parameters.iter().take(needed).find(|it| it.is_value_missing()) {
            return Err(handlebars::RenderError::strict_error(missing.relative_path()));
        }
        let args: Vec<&Value> = parameters.iter().map(|parameter| parameter.value()).collect();
        let value = match (name, args.as_slice()) {
            // The library's own `log` would write values, tokens among them, to the server's log.
            (METER | "log", _) => Value::from(""),
            ("include", [Value::String(file), rest @ ..]) if rest.len() < 2 => {
                let root = Val::Map(self.expansion.variables);
                let data = rest.first().map_or(root, |value| Val::from(*value));
                let output = self
                    .template
                    .include(file, data, self.expansion, self.depth)
                    .map_err(RenderErrorReason::Other)?;
                Value::from(output.map_err(io::Error::other)?.text)
            }
            ("include", _) => {
                return Err(other("include takes a file name, and may take data").into());
            }
            _ => helpers::call(name, &args).map_err(RenderErrorReason::Other)?,
        };
        self.expansion.spend(4 * STEP + value.as_str().map_or(0, str::len)).map_err(other)?;
        Ok(ScopedJson::Derived(value))
    }
}

/// The library's helpers that look at text, for a request whose labels are marked.
struct SeesThroughMarks;

impl HelperDef for SeesThroughMarks {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, handlebars::RenderError> {
        let missing = handlebars::RenderError::strict_error;
        if let Some(parameter) =
            helper.params().iter().find(|parameter| parameter.is_value_missing())
        {
            return Err(missing(parameter.relative_path()));
        }
        let args = Vec::from_iter(helper.params().iter().map(|parameter| parameter.value()));
        let is_same = |left: &Value, right: &Value| match (left, right) {
            (Value::String(left), Value::String(right)) => {
                marks::restore(left) == marks::restore(right)
            }
            _ => left == right,
        };
        let value = match (helper.name(), &args[..]) {
            ("eq", [left, right]) => Some(is_same(left, right).into()),
            ("ne", [left, right]) => Some((!is_same(left, right)).into()),
            ("len", [Value::String(text)]) => Some(marks::restore(text).len().into()),
            ("len", [Value::Array(items)]) => Some(items.len().into()),
            ("len", [other]) => Some(other.as_object().map_or(0, |map| map.len()).into()),
            ("lookup", [map, Value::String(key)]) => {
                map.get(key).or_else(|| map.get(&*marks::restore(key))).cloned()
            }
            ("lookup", [list, index]) => {
                index.as_u64().and_then(|index| list.get(index as usize)).cloned()
            }
            _ => None,
        };
        value.map(ScopedJson::Derived).ok_or_else(|| missing(None))
    }
}

struct Sink<'a> {
    text: String,
    expansion: &'a Expansion<'a>,
}

impl handlebars::Output for Sink<'_> {
    fn write(&mut self, text: &str) -> io::Result<()> {
        if self.text.len() + text.len() > MAX_OUTPUT {
            return Err(io::Error::other(TOO_LONG));
        }
        self.text += text;
        self.expansion.spend(text.len()).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_in_pieces_gives_what_the_library_gives_for_the_whole() {
        let parts = [
            "{{a}}",
            "{{~a}}",
            "{{a~}}",
            "{{{a}}}",
            "{{ a }}",
            "{{! note }}",
            "{{!-- }} --}}",
            "text",
            "{ ",
            "}",
            " ",
            "\t",
            "\n",
            "\r\n",
            "\u{a0}",
            "\\{{",
            "\\\\{{a}}",
            "{{#if a}}\n b\n{{else}}c{{/if}}",
            "{{~#if b~}} {{a}} {{else if a}}\n{{a}}\n{{/if~}}",
            "{{#each list}}\n{{this}}\n{{/each}}",
        ];
        let data = serde_json::json!({"a": "A", "b": false, "list": [1, 2]});
        let context = Context::wraps(data).unwrap();
        let render = |tree: handlebars::Template| {
            let rendered = tree.renders(&REGISTRY, &context, &mut RenderContext::new(None));
            rendered.map_err(|error| error.line_no)
        };
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..150 {
            let mut source: String = (0..300).flat_map(|_| random.choice(parts)).collect();
            source += ["", "\n{{#if a}}\n{{missing}}{{/if}}", "{{a}} \n"][round % 3];
            let cuts = nesting::of_handlebars(&source).unwrap().cuts;
            assert!(!cuts.is_empty());
            let pieces = compile_in_pieces(&source, &cuts).map(render);
            assert_eq!(pieces, compile(&source).map(render), "{source:?} cut at {cuts:?}");
        }
    }
}
