//! Generations, by which a tool's delete tells its own object from one that was made after it.

use super::{Records, check_word};
use crate::{
    boot::{Refusal, Result},
    model::Timestamp,
    state::Generation,
};

const MOST: i64 = 500_000;
const LONGEST_OBJECT: usize = 1024;

fn check_object(object: &str) -> Result<()> {
    match object.len() > LONGEST_OBJECT || object.contains(char::is_control) {
        true => Err(Refusal::invalid(format!(
            "an object's name must be one line, of at most {LONGEST_OBJECT} bytes"
        ))),
        false => Ok(()),
    }
}

impl Records {
    /// Numbers follow the clock, so that they keep their order through a rename and a restore.
    pub async fn take_generation(&self, object: String, note: String) -> Result<Generation> {
        check_object(&object)?;
        Some(&note).filter(|note| !note.is_empty()).map_or(Ok(()), |it| check_word("note", it))?;
        if !self.has_state() {
            return Ok(Generation::default());
        }
        let taken = self.store()?.write(move |tx| {
            let old = tx.generation(&object)?;
            if old.is_none() && tx.generation_count()? >= MOST {
                return Err(Refusal::broken(format!(
                    "the server keeps the generations of {MOST} objects, and no more; destroy some"
                )));
            }
            let now = Timestamp::now().0.unsigned_abs();
            let new = Generation { number: now.max(old.map_or(0, |old| old.number + 1)), note };
            tx.put_generation(&object, Some(&new))?;
            Ok(new)
        });
        taken.await
    }

    pub fn generations(&self, object: &str, is_prefix: bool) -> Result<Vec<(String, Generation)>> {
        check_object(object)?;
        if !self.has_state() {
            return Ok(Vec::new());
        }
        self.store()?.read(|tx| match is_prefix {
            true => Ok(tx.generations(object)?),
            false => Ok(Vec::from_iter(tx.generation(object)?.map(|own| (object.into(), own)))),
        })
    }

    pub async fn drop_generation(&self, object: String, number: u64) -> Result<()> {
        check_object(&object)?;
        if !self.has_state() {
            return Ok(());
        }
        let dropped = self.store()?.write(move |tx| match tx.generation(&object)? {
            Some(stored) if stored.number <= number => Ok(tx.put_generation(&object, None)?),
            _ => Ok(()),
        });
        dropped.await
    }
}
