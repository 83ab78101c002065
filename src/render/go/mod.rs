//! Go's `text/template`, as matchbox runs it (`missingkey=error`).
//!
//! gotmpl parses. Its evaluator is not used: it gives no line numbers, prints floats otherwise
//! than Go does, and cannot lend a function the files to include.

mod exec;
mod float;
mod format;
mod functions;
mod printf;
mod survey;
mod value;

use std::collections::BTreeMap;

use gotmpl::{
    TemplateError,
    parse::{DefineNode, ListNode, Node, Parser},
};

pub use self::value::Val;
use super::{
    expansion::{SyntaxError, Uses},
    nesting,
};

/// gotmpl does not check that blocks balance. They do if text that is added to the end of the
/// source comes out at the end of the top level.
const END_MARK: char = '\u{1}';

#[derive(Debug)]
pub struct Program {
    body: ListNode,
    defined: BTreeMap<String, ListNode>,
}

impl Program {
    pub fn compile(source: &str, uses: &mut Uses) -> Result<Self, SyntaxError> {
        nesting::check_go(source)?;
        let (mut body, definitions) = parse(source)?;
        match body.nodes.pop() {
            Some(Node::Text(mut last)) if ends_the_source(&last, source) => {
                last.text = last.text[..last.text.len() - 1].into();
                body.nodes.push(Node::Text(last));
            }
            last => {
                body.nodes.extend(last);
                return Err(imbalance(source, &body, &definitions));
            }
        }
        let mut defined = BTreeMap::<String, ListNode>::new();
        for DefineNode { pos, name, body } in definitions {
            match defined.get(name.as_str()) {
                Some(earlier) if !earlier.is_empty_tree() && body.is_empty_tree() => {}
                Some(earlier) if !earlier.is_empty_tree() => {
                    return Err((pos.line, format!("\"{name}\" is defined twice; rename one")));
                }
                _ => drop(defined.insert(name.to_string(), body)),
            }
        }
        survey::survey(&body, &defined, uses)?;
        Ok(Self { body, defined })
    }
}

fn parse(source: &str) -> Result<(ListNode, Vec<DefineNode>), SyntaxError> {
    let marked = format!("{source}{END_MARK}");
    Parser::new(&marked, "{{", "}}").and_then(Parser::parse).map_err(|error| {
        let advice = "correct the action, or write {{\"{{\"}} for two braces";
        match error {
            TemplateError::Parse { line, message, .. }
            | TemplateError::Lex { line, message, .. } => {
                let unclosed = message.contains(END_MARK) || message.contains("\\u{1}");
                let message = if unclosed { "an action has no closing }}" } else { &message };
                (line, format!("{message}; {advice}"))
            }
            other => (0, format!("{other}; simplify the template")),
        }
    })
}

fn ends_the_source(text: &gotmpl::parse::TextNode, source: &str) -> bool {
    text.text.ends_with(END_MARK)
        && source.get(text.pos.offset..).is_none_or(|it| !it.contains("{{"))
}

fn imbalance(source: &str, body: &ListNode, definitions: &[DefineNode]) -> SyntaxError {
    if let Some(line) = unclosed(source, body, definitions) {
        return (line, "the block that opens here is never closed; add {{end}}".into());
    }
    // The parser stopped at a stray action: the first one that a parse does not get past.
    let ends: Vec<usize> = source.match_indices("}}").map(|(at, _)| at + 2).collect();
    let passed = ends.partition_point(|&end| {
        let head = &source[..end];
        parse(head).map_or(true, |(body, definitions)| {
            matches!(body.nodes.last(), Some(Node::Text(text)) if ends_the_source(text, head))
                || unclosed(head, &body, &definitions).is_some()
        })
    });
    let line = ends.get(passed).map_or(0, |&end| source[..end].split('\n').count());
    (line, "this {{end}} or {{else}} belongs to no block; remove it, or open a block".into())
}

/// The line of the innermost block that runs to the end of the source.
fn unclosed(source: &str, body: &ListNode, definitions: &[DefineNode]) -> Option<usize> {
    fn within(list: &ListNode, line: usize, source: &str) -> Option<usize> {
        match list.nodes.last()? {
            Node::Text(text) => ends_the_source(text, source).then_some(line),
            Node::If(block) | Node::Range(block) | Node::With(block) => {
                within(block.else_body.as_ref().unwrap_or(&block.body), block.pos.line, source)
            }
            _ => None,
        }
    }
    within(body, 0, source)
        .or_else(|| definitions.iter().find_map(|it| within(&it.body, it.pos.line, source)))
}
