//! What a machine is, as far as IPMI tells.

use super::{Ipmi, channels::CURRENT, fru::Device, supermicro::SUPERMICRO};
use crate::{
    bmc::{Cause, Survey, findings::filled, rmcp::Request},
    model::MacAddr,
};

/// Silence is a failure, and anything else only means that the BMC does not tell.
fn if_told<T>(outcome: Result<T, Cause>) -> Result<Option<T>, Cause> {
    match outcome {
        Err(cause) if cause.is_silence() => Err(cause),
        outcome => Ok(outcome.ok()),
    }
}

impl Ipmi {
    pub async fn survey(&mut self) -> Result<Survey, Cause> {
        let id = if_told(self.device_id().await)?;
        let is_supermicro = id.is_some_and(|id| SUPERMICRO.contains(&id.manufacturer));
        let inventory = if_told(self.inventory(&Device::numbered(0), false).await)?;
        let areas = inventory.map(|inventory| inventory.areas).unwrap_or_default();
        let [chassis, board, product] = [0, 1, 2];
        let fields = |places: &[(usize, usize)]| {
            let field =
                |&(area, at): &(usize, usize)| filled(areas[area].as_ref()?.fields.get(at)?);
            Vec::from_iter(places.iter().filter_map(field))
        };
        let first = |places: &[(usize, usize)]| fields(places).into_iter().next();
        let mut survey = Survey {
            vendor: first(&[(product, 0), (board, 0)])
                .or(is_supermicro.then(|| "Supermicro".into())),
            // Supermicro leaves the names blank, and fills in the part numbers.
            model: first(&[(product, 1), (product, 2), (board, 1), (board, 3)]),
            serials: fields(&[(product, 4), (board, 2), (chassis, 1)]),
            power: if_told(self.power_state().await)?,
            bmc_mac: if_told(self.lan_mac(CURRENT).await)?.flatten().filter(|mac| mac.is_a_card()),
            macs: Vec::new(),
        };
        // Elsewhere, the command means other things.
        if is_supermicro {
            let reply = self.fetch::<10>(Request::new("Get Board ID", 0x30, 0x21, &[])).await;
            survey.add_macs(if_told(reply)?.map(|[_, _, _, _, mac @ ..]| MacAddr(mac)));
        }
        Ok(survey)
    }
}
