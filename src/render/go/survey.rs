//! The checks that Go makes while it parses, and the record of what a template uses.

use std::collections::BTreeMap;

use gotmpl::parse::{BranchNode, Expr, ListNode, Node, PipeNode};

use super::functions;
use crate::render::expansion::{SyntaxError, Uses};

pub fn survey(
    body: &ListNode,
    defined: &BTreeMap<String, ListNode>,
    uses: &mut Uses,
) -> Result<(), SyntaxError> {
    for body in defined.values().chain([body]) {
        let scope = Scope { dot_may_be_root: true, in_loop: false };
        Survey { defined, uses, variables: vec!["$"] }.list(body, scope)?;
    }
    Ok(())
}

struct Survey<'a> {
    defined: &'a BTreeMap<String, ListNode>,
    uses: &'a mut Uses,
    variables: Vec<&'a str>,
}

#[derive(Clone, Copy)]
struct Scope {
    dot_may_be_root: bool,
    in_loop: bool,
}

impl<'a> Survey<'a> {
    fn list(&mut self, list: &'a ListNode, scope: Scope) -> Result<(), SyntaxError> {
        for node in &list.nodes {
            match node {
                Node::Action(action) => self.pipeline(&action.pipe, scope)?,
                Node::If(block) => self.block(block, scope, scope)?,
                Node::With(block) => {
                    let operand = block.pipe.commands.last().and_then(|it| it.args.first());
                    let dot_may_be_root = operand.is_none_or(|it| may_be_root(it, scope));
                    self.block(block, scope, Scope { dot_may_be_root, ..scope })?;
                }
                Node::Range(block) => {
                    self.block(block, scope, Scope { dot_may_be_root: false, in_loop: true })?;
                }
                Node::Template(call) => {
                    call.pipe.iter().try_for_each(|it| self.pipeline(it, scope))?
                }
                Node::Break(pos) | Node::Continue(pos) if !scope.in_loop => {
                    let cause = "break and continue work only inside range; remove this one";
                    return Err((pos.line, cause.into()));
                }
                Node::List(inner) => self.list(inner, scope)?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
        Ok(())
    }

    fn block(
        &mut self,
        block: &'a BranchNode,
        outer: Scope,
        inner: Scope,
    ) -> Result<(), SyntaxError> {
        let declared = self.variables.len();
        self.pipeline(&block.pipe, outer)?;
        self.list(&block.body, inner)?;
        block.else_body.iter().try_for_each(|body| self.list(body, outer))?;
        self.variables.truncate(declared);
        Ok(())
    }

    fn pipeline(&mut self, pipe: &'a PipeNode, scope: Scope) -> Result<(), SyntaxError> {
        self.variables.extend(pipe.decl.iter().map(|name| name.as_str()));
        for (stage, command) in pipe.commands.iter().enumerate() {
            let mut args = command.args.as_slice();
            match args {
                [Expr::Identifier(_, name), rest @ ..] if name == "include" => {
                    self.include(rest, scope)
                }
                [Expr::Identifier(_, name), base, keys @ ..] if name == "index" => {
                    if let Some(fields) = fields_from_root(base, scope) {
                        let literal = keys.iter().map_while(|key| match key {
                            Expr::String(_, key) => Some(&**key),
                            _ => None,
                        });
                        self.uses.path(fields.into_iter().chain(literal));
                        self.declared(base)?;
                        args = keys;
                    }
                    if stage > 0 && pipe.commands[stage - 1].args.iter().any(is_the_word) {
                        self.uses.anything();
                    }
                }
                [
                    Expr::Dot(pos)
                    | Expr::Nil(pos)
                    | Expr::Bool(pos, _)
                    | Expr::Number(pos, _)
                    | Expr::String(pos, _),
                    ..,
                ] if stage > 0 => return Err((pos.line, "only a function can follow |".into())),
                _ => {}
            }
            args.iter().try_for_each(|arg| self.operand(arg, scope))?;
        }
        Ok(())
    }

    fn include(&mut self, args: &[Expr], scope: Scope) {
        match args {
            [Expr::String(_, name), ..] if self.defined.contains_key(&**name) => {}
            [Expr::String(_, name), ..] => drop(self.uses.includes.insert(name.to_string())),
            [_, data] if !may_be_root(data, scope) => {}
            _ => self.uses.anything(),
        }
    }

    fn operand(&mut self, operand: &'a Expr, scope: Scope) -> Result<(), SyntaxError> {
        self.declared(operand)?;
        self.uses.path(fields_from_root(operand, scope).into_iter().flatten());
        match operand {
            Expr::Identifier(pos, name) if !functions::exists(name) => Err((
                pos.line,
                format!(
                    "there is no function \"{name}\"; write .{name} for a key, or see \
                     docs/templates.md for the functions"
                ),
            )),
            Expr::Pipe(_, pipe) => self.pipeline(pipe, scope),
            Expr::Chain(_, inner, fields) => {
                self.uses.path(fields.iter().map(|field| field.as_str()));
                self.operand(inner, scope)
            }
            _ => Ok(()),
        }
    }

    fn declared(&self, operand: &Expr) -> Result<(), SyntaxError> {
        match operand {
            Expr::Variable(pos, name, _) if !self.variables.contains(&name.as_str()) => {
                Err((pos.line, format!("the variable {name} is not declared; set it with :=")))
            }
            _ => Ok(()),
        }
    }
}

fn is_the_word(operand: &Expr) -> bool {
    matches!(operand, Expr::String(_, text) if &**text == "rackboot")
}

/// The keys that an operand follows, if it may start from the top-level variables.
fn fields_from_root(operand: &Expr, scope: Scope) -> Option<Vec<&str>> {
    let fields = match operand {
        Expr::Dot(_) if scope.dot_may_be_root => &[][..],
        Expr::Field(_, fields) if scope.dot_may_be_root => fields,
        Expr::Variable(_, _, fields) => fields,
        _ => return None,
    };
    Some(fields.iter().map(|field| field.as_str()).collect())
}

fn may_be_root(operand: &Expr, scope: Scope) -> bool {
    match operand {
        Expr::Dot(_) => scope.dot_may_be_root,
        Expr::Variable(_, _, fields) => fields.is_empty(),
        Expr::Identifier(_, name) => ["and", "or", "default"].contains(&name.as_str()),
        Expr::Pipe(..) => true,
        _ => false,
    }
}
