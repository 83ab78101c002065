//! Runs a parsed template.

use std::{fmt::Write, mem};

use gotmpl::parse::{BranchNode, Expr, ListNode, Node, Number, PipeNode, Pos, SmolStr};

use super::{Program, Val, functions, value::sorted};
use crate::render::{
    RenderError,
    expansion::{Expansion, MAX_OUTPUT, Mark, Output, STEP, Source, TOO_LONG, check_depth},
};

type Result<T> = std::result::Result<T, RenderError>;

impl Program {
    pub fn run<'a>(
        &'a self,
        template: &'a dyn Source,
        data: Val<'a>,
        expansion: &Expansion<'a>,
        depth: usize,
    ) -> Result<Output> {
        let (variables, output) = (Vec::new(), Output::default());
        let mut run = Run { program: self, template, expansion, depth, variables, output };
        run.body(&self.body, data)?;
        Ok(run.output)
    }
}

#[derive(PartialEq)]
enum Flow {
    Next,
    Break,
    Continue,
}

struct Run<'a, 'e> {
    program: &'a Program,
    template: &'a dyn Source,
    expansion: &'e Expansion<'a>,
    depth: usize,
    variables: Vec<(&'a str, Val<'a>)>,
    output: Output,
}

impl<'a> Run<'a, '_> {
    fn error(&self, pos: Pos, cause: &str) -> RenderError {
        self.template.error(pos.line, cause)
    }

    fn spend(&self, pos: Pos, work: usize) -> Result<()> {
        self.expansion.spend(work).map_err(|cause| self.error(pos, cause))
    }

    fn deeper<T>(&mut self, pos: Pos, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        check_depth(self.depth).map_err(|cause| self.error(pos, cause))?;
        self.spend(pos, STEP)?;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// A file or a `define`. It sees none of its caller's variables.
    fn body(&mut self, body: &'a ListNode, data: Val<'a>) -> Result<()> {
        let callers = mem::replace(&mut self.variables, vec![("$", data.clone())]);
        self.list(body, &data)?;
        self.variables = callers;
        Ok(())
    }

    fn list(&mut self, list: &'a ListNode, dot: &Val<'a>) -> Result<Flow> {
        self.deeper(list.pos, |run| {
            for node in &list.nodes {
                let flow = run.node(node, dot)?;
                if flow != Flow::Next {
                    return Ok(flow);
                }
            }
            Ok(Flow::Next)
        })
    }

    fn node(&mut self, node: &'a Node, dot: &Val<'a>) -> Result<Flow> {
        match node {
            Node::Text(text) => self.print(text.pos, &Val::Text((*text.text).into()), true)?,
            Node::Action(action) => {
                let value = self.pipeline(&action.pipe, dot)?;
                if action.pipe.decl.is_empty() {
                    self.print(action.pos, &value, false)?;
                }
            }
            Node::If(block) | Node::With(block) | Node::Range(block) => {
                let declared = self.variables.len();
                let value = self.pipeline(&block.pipe, dot)?;
                let flow = match node {
                    Node::Range(_) if self.range(block, &value)? => Flow::Next,
                    Node::If(_) if value.is_true() => self.list(&block.body, dot)?,
                    Node::With(_) if value.is_true() => self.list(&block.body, &value)?,
                    _ => {
                        block.else_body.as_ref().map_or(Ok(Flow::Next), |it| self.list(it, dot))?
                    }
                };
                self.variables.truncate(declared);
                // In Go, a range also catches a break in its own else.
                let caught = flow == Flow::Break && matches!(node, Node::Range(_));
                return Ok(if caught { Flow::Next } else { flow });
            }
            Node::Template(call) => {
                let Some(body) = self.program.defined.get(call.name.as_str()) else {
                    let cause = format!(
                        "this file does not define \"{}\"; define it, or use include for a file",
                        call.name
                    );
                    return Err(self.error(call.pos, &cause));
                };
                let data = call.pipe.as_ref().map_or(Ok(Val::Nil), |it| self.pipeline(it, dot))?;
                self.body(body, data)?;
            }
            Node::List(inner) => return self.list(inner, dot),
            Node::Break(_) => return Ok(Flow::Break),
            Node::Continue(_) => return Ok(Flow::Continue),
            Node::Define(_) => {}
        }
        Ok(Flow::Next)
    }

    fn print(&mut self, pos: Pos, value: &Val, literal: bool) -> Result<()> {
        let Output { text, marks } = &mut self.output;
        let before = text.len();
        marks.push(Mark { output: before, source: pos.offset, literal });
        match value {
            Val::Nil => *text += "<no value>",
            // Writing to a string cannot fail.
            _ => drop(write!(text, "{value}")),
        }
        let after = text.len();
        if after > MAX_OUTPUT {
            return Err(self.error(pos, TOO_LONG));
        }
        self.spend(pos, STEP + after - before)
    }

    /// Gives whether there was anything to go through.
    fn range(&mut self, block: &'a BranchNode, value: &Val<'a>) -> Result<bool> {
        let items: Box<dyn Iterator<Item = (Val<'a>, Val<'a>)>> = match *value {
            Val::Nil => return Ok(false),
            Val::List(items) => Box::new((0..).map(Val::Int).zip(items.iter().map(Val::from))),
            Val::Map(map) => Box::new(
                sorted(map).into_iter().map(|(key, item)| (Val::Text(key.into()), item.into())),
            ),
            Val::Int(count) if block.pipe.decl.len() < 2 => {
                Box::new((0..count).map(|n| (Val::Nil, Val::Int(n))))
            }
            _ => {
                let cause =
                    format!("range cannot go through {}; give it a list or a map", value.kind());
                return Err(self.error(block.pos, &cause));
            }
        };
        let declared = self.variables.len();
        let mut any = false;
        for (key, item) in items {
            any = true;
            for (name, value) in block.pipe.decl.iter().rev().zip([item.clone(), key]) {
                *self.variable(block.pos, name)? = value;
            }
            let flow = self.list(&block.body, &item)?;
            self.variables.truncate(declared);
            if flow == Flow::Break {
                break;
            }
        }
        Ok(any)
    }

    fn variable(&mut self, pos: Pos, name: &str) -> Result<&mut Val<'a>> {
        match self.variables.iter().rposition(|(declared, _)| *declared == name) {
            Some(index) => Ok(&mut self.variables[index].1),
            None => {
                Err(self
                    .error(pos, &format!("the variable {name} is not declared; set it with :=")))
            }
        }
    }

    fn pipeline(&mut self, pipe: &'a PipeNode, dot: &Val<'a>) -> Result<Val<'a>> {
        let mut piped = None;
        for (stage, command) in pipe.commands.iter().enumerate() {
            let next = pipe.commands.get(stage + 1).and_then(|next| next.args.first());
            let optional = matches!(next, Some(Expr::Identifier(_, name)) if name == "default");
            piped = Some(match (command.args.as_slice(), piped) {
                ([Expr::Identifier(pos, name), args @ ..], piped) => {
                    self.deeper(*pos, |run| run.call(*pos, name, args, piped, dot))?
                }
                ([Expr::Nil(pos)], _) => return Err(self.error(*pos, "nil cannot stand alone")),
                ([operand], None) => self.operand(operand, dot, optional)?,
                _ => {
                    let cause = "only a function takes arguments; put the function first";
                    return Err(self.error(command.pos, cause));
                }
            });
        }
        let value = piped.unwrap_or(Val::Nil);
        for name in &pipe.decl {
            if pipe.is_assign {
                *self.variable(pipe.pos, name)? = value.clone();
            } else {
                self.variables.push((name, value.clone()));
            }
        }
        Ok(value)
    }

    /// An `optional` operand is on its way to `default`, so a missing key gives no value.
    fn operand(&mut self, operand: &'a Expr, dot: &Val<'a>, optional: bool) -> Result<Val<'a>> {
        let pos = operand.pos();
        let (start, fields): (_, &[SmolStr]) = match operand {
            Expr::Dot(_) => (dot.clone(), &[]),
            Expr::Field(_, fields) => (dot.clone(), fields),
            Expr::Variable(_, name, fields) => (self.variable(pos, name)?.clone(), fields),
            Expr::Chain(_, inner, fields) => (self.operand(inner, dot, false)?, fields),
            Expr::Identifier(_, name) => return self.call(pos, name, &[], None, dot),
            Expr::Pipe(_, pipe) => return self.deeper(pos, |run| run.pipeline(pipe, dot)),
            // A raw string reads the same whichever line ends the file has.
            Expr::String(_, text)
                if text.contains('\r') && self.template.spells('`', pos.offset) =>
            {
                return Ok(text.replace('\r', "").into());
            }
            Expr::String(_, text) => return Ok(Val::Text((**text).into())),
            Expr::Number(_, Number::Int(n)) => return Ok(Val::Int(*n)),
            Expr::Number(_, Number::Float(n)) => return Ok(Val::Float(*n, None)),
            Expr::Number(..) => return Err(self.error(pos, "the integer is too large; quote it")),
            Expr::Bool(_, flag) => return Ok(Val::Bool(*flag)),
            Expr::Nil(_) => return Ok(Val::Nil),
        };
        self.spend(pos, STEP + start.weight())?;
        let mut value = start;
        for (index, field) in fields.iter().enumerate() {
            let path = || fields[..=index].join(".");
            value = match value {
                Val::Map(map) if let Some(item) = map.get(field.as_str()) => item.into(),
                Val::Map(_) | Val::Nil if optional => return Ok(Val::Nil),
                Val::Map(_) => return Err(self.error(pos, &missing_key(&path())).lacking(&path())),
                other => {
                    let (path, kind) = (path(), other.kind());
                    let cause = format!("the key \"{path}\" is looked up in {kind}; give it a map");
                    return Err(self.error(pos, &cause));
                }
            };
        }
        Ok(value)
    }

    fn call(
        &mut self,
        pos: Pos,
        name: &str,
        operands: &'a [Expr],
        piped: Option<Val<'a>>,
        dot: &Val<'a>,
    ) -> Result<Val<'a>> {
        let mut args = Vec::with_capacity(operands.len() + 1);
        for (index, operand) in operands.iter().enumerate() {
            let value = self.operand(operand, dot, name == "default" && index == 1)?;
            if name == (if value.is_true() { "or" } else { "and" }) {
                return Ok(value);
            }
            args.push(value);
        }
        args.extend(piped);
        let value = match name {
            "include" => self.include(pos, &args)?.into(),
            _ => functions::call(name, args, self.expansion.variables)
                .map_err(|cause| self.error(pos, &cause))?,
        };
        if value.weight() > MAX_OUTPUT {
            return Err(self.error(pos, TOO_LONG));
        }
        self.spend(pos, value.weight())?;
        Ok(value)
    }

    fn include(&mut self, pos: Pos, args: &[Val<'a>]) -> Result<String> {
        let (name, data) = match args {
            [Val::Text(name)] => (name, Val::Map(self.expansion.variables)),
            [Val::Text(name), data] => (name, data.clone()),
            _ => return Err(self.error(pos, "include takes a file name, and may take data")),
        };
        let Some(body) = self.program.defined.get(&**name) else {
            let output = self.template.include(name, data, self.expansion, self.depth);
            return Ok(output.map_err(|cause| self.error(pos, &cause))??.text);
        };
        let outer = mem::take(&mut self.output);
        self.body(body, data)?;
        Ok(mem::replace(&mut self.output, outer).text)
    }
}

fn missing_key(path: &str) -> String {
    let advice = match path.split('.').next() {
        Some("request") => "send it in the query, or look it up with index",
        Some("rackboot") => "see docs/templates.md for what rackboot gives, and when",
        _ => "add it to the group's metadata, or look it up with index or default",
    };
    format!("the key \"{path}\" is missing; {advice}")
}
