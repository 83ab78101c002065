//! Which disks an operation may write, and how far it has got with them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::{
    DiskSelector, Group, Hardware, Machine, PhysicalDisk, Profile, Storage, Timestamp,
    ramdisk::Erasure,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    pub at: Timestamp,
    pub hardware: Hardware,
    /// Since the inspection before.
    pub changes: Vec<String>,
}

/// How the disk to write is found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskChoice {
    /// With none, the machine must have one fixed disk.
    pub selector: Option<DiskSelector>,
    /// The selector is not from the group's `metadata`, and so replaces the `disk` there.
    pub outranks_metadata: bool,
    /// Why the `disk` in the group's `metadata` is no selector.
    pub fault: Option<String>,
    /// The disk that the selector meant in the inspection, or in an earlier try.
    pub pinned: Option<PhysicalDisk>,
}

impl DiskChoice {
    pub fn of(profile: &Profile, group: &Group, machine: Option<&Machine>) -> Self {
        let own = machine.and_then(|machine| machine.disk.as_ref());
        let in_metadata = group.metadata.get("disk").filter(|disk| !disk.is_null());
        match (own.or(group.rackboot.disk.as_ref()), in_metadata) {
            (None, Some(disk)) => match serde_json::from_value(disk.clone()) {
                Ok(selector) => Self { selector: Some(selector), ..Self::default() },
                Err(cause) => Self { fault: Some(cause.to_string()), ..Self::default() },
            },
            (selector, _) => Self::by(selector.or(profile.rackboot.disk.as_ref()).cloned()),
        }
    }

    pub fn by(selector: Option<DiskSelector>) -> Self {
        Self { outranks_metadata: selector.is_some(), selector, ..Self::default() }
    }

    pub fn check(&self) -> Result<(), String> {
        self.fault
            .as_ref()
            .map_or(Ok(()), |fault| Err(format!("its group's disk is wrong: {fault}")))
    }

    /// The one disk that it means. The error lists the disks, and says what to do.
    pub fn choose(&self, storage: &Storage) -> Result<PhysicalDisk, String> {
        self.check()?;
        let selector = self.selector.as_ref();
        let disk = DiskSelector::choose(selector, &storage.disks).map_err(|fault| {
            format!("{fault}; name one in the machine's file, as in `disk: {{serial: SERIAL}}`")
        })?;
        if !selector.is_some_and(DiskSelector::names_a_disk) {
            check_unnamed(storage, [disk])?;
        }
        match &self.pinned {
            Some(pinned) if !pinned.is_same(disk) => Err(format!(
                "the order was for the disk {pinned}, and now it would be {disk}; if the disks have changed, run `rackboot machine inspect`"
            )),
            _ => Ok(disk.without_contents()),
        }
    }

    /// Fixes the disk by an inspection. The kernel's names mean nothing in another boot.
    pub fn pin(&mut self, hardware: Option<&Hardware>) -> Result<(), String> {
        self.check()?;
        let is_lasting = !self.selector.as_ref().is_some_and(DiskSelector::uses_kernel_name);
        if let Some(hardware) = hardware.filter(|_| is_lasting) {
            let chosen = self.choose(&hardware.storage);
            self.pinned = Some(chosen.map_err(|fault| format!("by its last inspection, {fault}"))?);
        }
        Ok(())
    }

    /// Whether it is a path that none of these disks has. That may name an array or a multipath
    /// device, or be a kind of link that only an installer's udev makes.
    pub fn is_unlisted_path(&self, storage: &Storage) -> bool {
        let path = self.selector.as_ref().filter(|selector| selector.lone_path().is_some());
        self.pinned.is_none()
            && path.is_some_and(|path| !storage.disks.iter().any(|disk| path.matches(disk)))
    }

    /// What templates get as `rackboot.disk`, if it is known.
    pub fn path(&self, hardware: Option<&Hardware>) -> Option<String> {
        if let Some(path) = self.selector.as_ref().and_then(DiskSelector::lone_path) {
            return Some(path.into());
        }
        let disk = self.pinned.clone().or_else(|| self.choose(&hardware?.storage).ok())?;
        disk.stable_path().map(String::from)
    }

    /// A template that reads `disk` from its group's metadata must not get one that is outranked.
    pub fn correct(&self, variables: &mut Map<String, Value>, path: Option<String>) {
        if self.outranks_metadata {
            variables.remove("disk");
            variables.extend(path.map(|path| ("disk".into(), path.into())));
        }
    }

    /// For an operator. It is empty if nothing is known.
    pub fn describe(&self) -> String {
        match (&self.pinned, &self.selector) {
            (Some(disk), _) => disk.to_string(),
            (None, Some(selector)) if selector.lone_path().is_some() => selector.to_string(),
            (None, Some(selector)) => format!("the disk with {selector}"),
            (None, None) => String::new(),
        }
    }
}

/// Refuses disks that nobody named, if they may be the wrong ones or another host's too.
fn check_unnamed<'a>(
    storage: &Storage,
    disks: impl IntoIterator<Item = &'a PhysicalDisk>,
) -> Result<(), String> {
    if let Some(controller) = storage.without_driver.first() {
        return Err(format!(
            "its storage controller {controller} has no driver, so it may have more disks than {}; select the disk by its serial, wwn or path",
            PhysicalDisk::list(&storage.disks)
        ));
    }
    match disks.into_iter().find_map(|disk| Some((disk, disk.cluster_filesystem()?))) {
        Some((disk, kind)) => Err(format!(
            "{disk} holds {kind}, which other hosts may be using; if none is, name it by its serial"
        )),
        None => Ok(()),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EraseOrder {
    /// By the drives' firmware, and not only their metadata.
    pub secure: bool,
    /// With none, every fixed disk.
    pub disks: Vec<DiskChoice>,
    /// The fixed disks of the last inspection.
    pub expected: Vec<PhysicalDisk>,
    pub was_inspected: bool,
    /// The disk that the machine was installed on, if that is known.
    pub system: Option<PhysicalDisk>,
}

impl EraseOrder {
    /// The disks to erase, and whether they are all that the machine has or had.
    pub fn choose(&self, storage: &Storage) -> Result<(Vec<PhysicalDisk>, bool), String> {
        if self.disks.is_empty() {
            let fixed = storage.disks.iter().filter(|disk| disk.is_fixed());
            check_unnamed(storage, fixed.clone())?;
            let disks = Vec::from_iter(fixed.map(PhysicalDisk::without_contents));
            return self.left_out(storage, &disks).map_or(Ok((disks, true)), Err);
        }
        let mut disks = Vec::<PhysicalDisk>::new();
        for choice in &self.disks {
            let disk = choice.choose(storage)?;
            disks.extend((!disks.contains(&disk)).then_some(disk));
        }
        let mut fixed = storage.disks.iter().filter(|disk| disk.is_fixed());
        let is_all = fixed.all(|disk| disks.iter().any(|own| own.name == disk.name))
            && self.left_out(storage, &disks).is_none()
            && storage.without_driver.is_empty();
        Ok((disks, is_all))
    }

    /// Why data may be left on the machine once `chosen` are erased.
    fn left_out(&self, storage: &Storage, chosen: &[PhysicalDisk]) -> Option<String> {
        let is_among =
            |disks: &[PhysicalDisk], disk: &PhysicalDisk| disks.iter().any(|own| own.is_same(disk));
        if let Some(disk) = storage.disks.iter().find(|disk| disk.is_write_protected()) {
            return Some(format!(
                "the disk {disk} takes no writes, so it would keep its data; take it out, and run `rackboot machine inspect`"
            ));
        }
        let expected = self.expected.iter().map(|disk| (disk, "of its last inspection"));
        let mut known =
            expected.chain(self.system.iter().map(|disk| (disk, "that it was installed on")));
        match known.find(|(disk, _)| !is_among(chosen, disk)) {
            Some((disk, which)) if is_among(&storage.disks, disk) => Some(format!(
                "the disk {disk} {which} is not a fixed one; erase it first, with --disk"
            )),
            Some((disk, which)) => Some(format!(
                "the disk {disk} {which} is missing; if it was taken out, run `rackboot machine inspect`"
            )),
            None => (chosen.is_empty() && !self.was_inspected).then(|| {
                "no fixed disk was found; if it has none, run `rackboot machine inspect`".into()
            }),
        }
    }

    pub fn describe(&self) -> String {
        match (&self.disks[..], &self.expected[..]) {
            ([], []) => "every fixed disk".into(),
            ([], known) => format!("every fixed disk: {}", PhysicalDisk::list(known)),
            (some, _) => Vec::from_iter(some.iter().map(DiskChoice::describe)).join(", "),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskWork {
    /// What the latest try was told to write.
    pub disks: Vec<PhysicalDisk>,
    /// They are all of the machine's fixed disks.
    pub covers_all: bool,
    /// Some try may have written.
    pub has_begun: bool,
    /// The latest try has been let to write.
    pub is_writing: bool,
    /// The ramdisk's latest words, which follow "it is".
    pub progress: String,
    pub erased: Vec<Erasure>,
    /// The order took the machine away from a system, to which it returns if it can.
    pub was_running: bool,
}
