//! Notes on serial numbers that an edit leaves shared or stale. Neither is refused, since the nodes of one
//! chassis may share one.

use std::collections::HashMap;

use crate::{
    document::sheet::{own_serials, serial_in},
    model::Machine,
    snapshot::Machines,
};

pub(super) fn notes(
    before: &Machines,
    after: &Machines,
    edited: &[(String, Machine)],
) -> Vec<String> {
    let (mut notes, mut holders) = (Vec::new(), None);
    for (_, Machine { name, labels, .. }) in edited {
        let Some(serial) = serial_in(labels) else { continue };
        let old = before.get(name).map(|old| &old.labels);
        if old.and_then(serial_in) != Some(serial) {
            let all = &holders.get_or_insert_with(|| by_serial(after))[&serial.to_lowercase()];
            notes.extend(all.iter().find(|other| **other != name).map(|other| {
                format!(
                    "{name} and {other} both have the serial number {serial:?}, so it finds neither"
                )
            }));
            continue;
        }
        let is_new =
            |key: &String, value: &String| old.is_some_and(|old| old.get(key) != Some(value));
        let kept = labels.iter().find(|(_, value)| *value == serial).map_or("", |(key, _)| key);
        if own_serials(labels).any(|(key, value)| value != serial && is_new(key, value)) {
            notes.push(format!(
                "{name} keeps the serial number {serial:?} of its label {kept:?}; if that is the old one, remove the label with `rackboot machine label`"
            ));
        }
    }
    notes
}

fn by_serial(machines: &Machines) -> HashMap<String, Vec<&String>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for machine in machines.iter() {
        if let Some(serial) = serial_in(&machine.labels) {
            all.entry(serial.to_lowercase()).or_default().push(&machine.name);
        }
    }
    all
}
