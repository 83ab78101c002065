//! What the checks of each section share.

use crate::render::{
    error::{Problem, Warnings},
    tree::Node,
};

pub type Checked = Result<(), Problem>;

/// A version of Ignition's config specification: major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spec(pub u64, pub u64);

pub struct Checker<'a> {
    pub spec: Spec,
    /// Written by hand or by another tool, and so perhaps for a distribution's own Ignition.
    pub raw: bool,
    pub warnings: &'a mut Warnings,
}

/// Fails with a problem at `node` if `faulty`.
pub fn refuse(faulty: bool, node: &Node, message: &str) -> Checked {
    if faulty { Err(node.problem(message)) } else { Ok(()) }
}

impl Checker<'_> {
    pub fn is_v3(&self) -> bool {
        self.spec.0 >= 3
    }

    pub fn warn(&mut self, doubtful: bool, node: &Node, message: &str) {
        if doubtful {
            self.warnings.add(node.problem(message));
        }
    }
}
