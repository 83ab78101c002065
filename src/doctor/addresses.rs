//! The machines that the server cannot place.

use super::finding::Finding;
use crate::checks::Unplaced;

const CHECK: &str = "addresses";
const MOST_NAMED: usize = 20;

pub fn findings(unplaced: Vec<(String, Unplaced)>) -> Vec<Finding> {
    let (mut refused, mut unknown) = (Vec::new(), Vec::new());
    for (name, why) in unplaced {
        match why {
            Unplaced::Refused(address) => refused.push(format!("{name} from {address}")),
            Unplaced::NoAddress => unknown.push(name),
        }
    }
    let warnings = [
        list(&refused).map(|list| {
            format!(
                "in the last day, requests were not believed for {list}; if that was the machine, run `rackboot machine approve NAME --address IP`"
            )
        }),
        list(&unknown).map(|list| {
            format!(
                "no address is known for {list}; unless such a machine is on this host's own link, its token waits at each boot that nobody ordered, so give it an `ip`, or set `trust: open`"
            )
        }),
    ];
    let warnings = warnings.into_iter().flatten().map(|text| Finding::warning(CHECK, text));
    match Vec::from_iter(warnings) {
        none if none.is_empty() => vec![Finding::ok(CHECK, "no machine lacks one that it needs")],
        warnings => warnings,
    }
}

fn list(items: &[String]) -> Option<String> {
    let named = items[..items.len().min(MOST_NAMED)].join(", ");
    match items.len() {
        0 => None,
        1..=MOST_NAMED => Some(named),
        all => Some(format!("{named} and {} more", all - MOST_NAMED)),
    }
}
