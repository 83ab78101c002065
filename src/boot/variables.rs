use serde_json::{Map, Value, json};

use super::{Request, Result, select};
use crate::{
    model::Timestamp,
    render,
    snapshot::{GroupEntry, Snapshot},
};

/// matchbox's template variables: metadata, then selector pairs, then `request`. The machine's `own`
/// metadata outranks all that its group gives.
pub fn variables(
    group: &GroupEntry,
    own: &Map<String, Value>,
    request: &Request,
) -> Map<String, Value> {
    let mut variables = group.group.metadata.clone();
    let pairs = group.selector.iter();
    variables.extend(pairs.map(|(key, value)| (key.to_lowercase(), value.as_str().into())));
    variables.extend(own.clone());
    variables.values_mut().for_each(render::spell_out_numbers);
    let request = json!({"query": request.labels, "raw_query": request.raw_query});
    variables.insert("request".into(), request);
    variables
}

/// The same as the catalog has them now, with no operation behind the request.
pub fn declared_variables(
    snapshot: &Snapshot,
    request: &Request,
    now: Timestamp,
) -> Result<Map<String, Value>> {
    let group = select(snapshot, request, now)?;
    let machine = request.mac().and_then(|mac| snapshot.machines.by_mac(mac));
    Ok(variables(&group, machine.map_or(&Map::new(), |machine| &machine.metadata), request))
}
