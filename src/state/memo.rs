//! What the embedded database last said about the machines that asked, so that asking again is cheap.
//!
//! It is never behind: the writer empties it before a change to those tables commits, and it stays
//! out of use until the commit is over.

use std::{cell::RefCell, collections::HashMap, hash::Hash};

use super::Result;
use crate::{
    boot::Found,
    model::{MacAddr, SystemUuid},
};

/// Whatever is remembered must come from these alone.
pub const TABLES: [&str; 2] = ["machines", "macs"];
/// Anyone can ask about a made-up machine.
const MOST: usize = 16_384;

#[derive(Default)]
pub struct Memo {
    /// The records that have one of these MACs, or this name.
    pub records: Answers<(Vec<MacAddr>, String), Found>,
    pub installed: Answers<SystemUuid, Option<String>>,
}

pub struct Answers<Question, Answer>(RefCell<HashMap<Question, Answer>>);

impl<Question, Answer> Default for Answers<Question, Answer> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Question: Eq + Hash, Answer: Clone> Answers<Question, Answer> {
    pub fn get(&self, question: Question, read: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
        if let Some(answer) = self.0.borrow().get(&question) {
            return Ok(answer.clone());
        }
        let (answer, mut all) = (read()?, self.0.borrow_mut());
        if all.len() >= MOST {
            all.clear();
        }
        all.insert(question, answer.clone());
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_from_memory_and_holds_only_so_much() {
        let answers = Answers::default();
        for question in 0..=MOST {
            assert_eq!(answers.get(question, || Ok(question)).unwrap(), question);
            assert_eq!(answers.get(question, || Ok(0)).unwrap(), question);
            assert!(answers.0.borrow().len() <= MOST);
        }
    }
}
