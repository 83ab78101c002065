//! What a Redfish service tells anyone.

use std::sync::{Arc, OnceLock};

use hyper::Method;

use super::{
    http::{Auth, Http},
    json::link,
    tls,
};
use crate::{
    bmc::{Cause, findings::filled},
    model::{BmcAddress, BmcScheme, MacAddr},
};

pub struct ServiceRoot {
    /// The fingerprint of the certificate that it showed.
    pub pin: Option<String>,
    pub vendor: Option<String>,
    /// What it claims as its serial number and its own MAC.
    pub serials: Vec<String>,
    pub macs: Vec<MacAddr>,
    pub(in crate::bmc) sessions: Option<String>,
}

/// `None` if something else listens there.
pub async fn read_root(address: &BmcAddress) -> Result<Option<ServiceRoot>, Cause> {
    let pin = Arc::new(OnceLock::new());
    let has_tls = address.scheme == BmcScheme::Redfish { tls: true };
    let http = Http::with_tls(address, has_tls.then(|| tls::noting(pin.clone())).transpose()?);
    let root = match http.send(Auth::None, Method::GET, "/redfish/v1/", None, None).await {
        Ok(response) if response.body["RedfishVersion"].is_string() => response.body,
        Err(cause @ Cause::Other(_)) => return Err(cause),
        _ => return Ok(None),
    };
    let text = |pointer: &str| filled(root.pointer(pointer)?.as_str()?);
    // Supermicro's service has a UUID that ends in its MAC.
    let uuid = text("/UUID").and_then(|uuid| Some(uuid.rsplit_once('-')?.1.to_owned()));
    let macs = text("/Oem/Dell/ManagerMACAddress").into_iter().chain(uuid);
    Ok(Some(ServiceRoot {
        pin: pin.get().cloned(),
        vendor: text("/Vendor"),
        serials: ["/Oem/Dell/ServiceTag", "/ServiceIdentification"]
            .into_iter()
            .filter_map(text)
            .collect(),
        macs: macs.filter_map(|mac| mac.parse().ok()).collect(),
        sessions: link(&root["Links"]["Sessions"]).map(String::from),
    }))
}
