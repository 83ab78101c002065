//! Giving a document another name in one step, so that no snapshot has it twice or not at all.

use std::fs::{self, File};

use super::{Catalog, Home, Key, Kind, disk::Disk, errors::refusal};
use crate::boot::Refusal;

impl Catalog {
    /// It blocks.
    pub fn rename(&self, from: &Key, to: &Key) -> Result<(), Refusal> {
        let _exclusive = self.machine_puts.lock();
        let (path, _) = self.source(from)?;
        if self.source(to).is_ok() {
            return Err(Refusal::invalid(format!(
                "{} {:?} exists; choose another name",
                to.kind, to.name
            )));
        }
        let extension = path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
        let new_path = format!("{to}.{extension}");
        let by_hand = |why: &str| {
            Refusal::broken(format!(
                "{path} {why}; rename that file to {new_path} where it is kept, and the {} keeps its {}",
                to.kind,
                if to.kind == Kind::Machine { "id" } else { "secrets" }
            ))
        };
        match &self.home {
            Home::Directory(disk) => {
                let found = fs::symlink_metadata(disk.root.join(&path))
                    .map_err(|error| refusal(&path, &error))?;
                if found.is_symlink() || found.permissions().readonly() {
                    return Err(by_hand("is read-only, or a link"));
                }
                if let [_, other, ..] = &disk.paths(from)[..]
                    && disk.root.join(other).exists()
                {
                    return Err(by_hand(&format!("hides {other}, which would then load")));
                }
                self.rename_file(disk, (from, &path), (to, &new_path))
                    .map_err(|error| by_hand(&format!("cannot be renamed here ({})", error.kind())))
            }
            Home::Database(shared) => {
                if !shared.rename(from, to, new_path.clone())? {
                    return Err(by_hand(
                        "belongs to `rackboot database sync`, which would bring it back",
                    ));
                }
                self.catch_up();
                Ok(())
            }
            Home::Nowhere => Err(Refusal::broken("this catalog is only being tried")),
        }
    }

    fn rename_file(
        &self,
        disk: &Disk,
        from: (&Key, &str),
        to: (&Key, &str),
    ) -> std::io::Result<()> {
        let mut loader = self.loader.lock();
        fs::rename(disk.root.join(from.1), disk.root.join(to.1))?;
        for key in [from.0, to.0] {
            loader.apply(key, disk.stamp(key), disk.read(key));
        }
        self.publish(&mut loader);
        drop(loader);
        File::open(disk.root.join(to.0.kind.dir()))?.sync_all()
    }
}
