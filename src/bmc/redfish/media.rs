//! The virtual CD drive.

use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::{
    Redfish,
    http::Response,
    json::{link, list},
};
use crate::bmc::{Cause, PATIENCE, backoff::Backoff};

/// A BMC has a handful, and a longer list is not searched.
const MAX_DRIVES: usize = 16;

impl Redfish {
    /// Returns whether anything changed. `limit` is the wait for each step to show.
    pub async fn set_media(&mut self, image: Option<&str>, limit: Duration) -> Result<bool, Cause> {
        self.before_change().await?;
        let (mut changed, mut refusal) = (false, None);
        for (path, is_full) in self.cd_drives().await? {
            let change = async {
                // A full drive refuses another image, and the file at the same URL may be a new one.
                if is_full {
                    self.change_media(&path, None, limit).await?;
                }
                match image {
                    Some(_) => self.change_media(&path, image, limit).await,
                    None => Ok(()),
                }
            };
            match change.await {
                Ok(()) if image.is_some() => return Ok(true),
                Ok(()) => changed |= is_full,
                // Cisco lists drives that serve only its own console.
                Err(cause @ Cause::Rejected(_)) => refusal = refusal.or(Some(cause)),
                Err(cause) => return Err(cause),
            }
        }
        refusal.map_or(Ok(changed), Err)
    }

    /// The path of each, and whether it is full. On older BMCs they belong to the system's manager.
    async fn cd_drives(&self) -> Result<Vec<(String, bool)>, Cause> {
        let system = self.client.get(&self.system).await?.body;
        let mut drives = self.cd_drives_of(&system).await?;
        if let (true, Some(manager)) = (drives.is_empty(), link(&system["Links"]["ManagedBy"][0])) {
            drives = self.cd_drives_of(&self.client.get(manager).await?.body).await?;
        }
        if drives.is_empty() {
            let advice = "it lists no virtual CD drive; check its licence and its firmware";
            return Err(Cause::Other(advice.into()));
        }
        Ok(drives)
    }

    async fn cd_drives_of(&self, owner: &Value) -> Result<Vec<(String, bool)>, Cause> {
        let Some(all) = link(&owner["VirtualMedia"]) else { return Ok(Vec::new()) };
        let (all, mut drives) = (self.client.get(all).await?.body, Vec::new());
        for path in list(&all["Members"]).iter().take(MAX_DRIVES).filter_map(link) {
            let drive = self.client.get(path).await?.body;
            if list(&drive["MediaTypes"]).iter().any(|kind| kind == "CD" || kind == "DVD") {
                drives.push((path.to_owned(), drive["Inserted"] == true));
            }
        }
        Ok(drives)
    }

    async fn change_media(
        &self,
        path: &str,
        image: Option<&str>,
        limit: Duration,
    ) -> Result<(), Cause> {
        let (action, advice) = match image {
            Some(_) => ("InsertMedia", "empty; check that the BMC can reach the URL"),
            None => ("EjectMedia", "full; reset the BMC and try again"),
        };
        let is_done = |drive: &Response| (drive.body["Inserted"] == true) == image.is_some();
        let (mut backoff, mut drive) = (Backoff::new(limit), self.client.get(path).await?);
        while !is_done(&drive) {
            let response = self.ask_drive((path, &drive), action, image).await?;
            let outcome = self.client.accept(action, response);
            drive = self.client.get(path).await?;
            match outcome {
                // HPE can refuse to eject, and do it all the same.
                Err(_) if image.is_none() && is_done(&drive) => {}
                // A server's fault is its usual word for a URL that it cannot read.
                Err(Cause::NotNow(_)) if image.is_none() && backoff.wait().await => continue,
                outcome => drop(outcome?),
            }
            break;
        }
        while !is_done(&drive) {
            if !backoff.wait().await {
                return Err(Cause::NotDone(format!(
                    "waited {} s, but the virtual CD drive is still {advice}",
                    limit.as_secs()
                )));
            }
            drive = self.client.get(path).await?;
        }
        Ok(())
    }

    /// Supermicro refuses any field but the image, so others are added only once a refusal names them.
    async fn ask_drive(
        &self,
        (path, drive): (&str, &Response),
        action: &str,
        image: Option<&str>,
    ) -> Result<Response, Cause> {
        let usual = format!("{}/Actions/VirtualMedia.{action}", path.trim_end_matches('/'));
        let listed = drive.body["Actions"][format!("#VirtualMedia.{action}")]["target"].as_str();
        let mut body = image.map_or(json!({}), |image| json!({"Image": image}));
        let mut extras = image.map(extra_fields).unwrap_or_default();
        let mut busy = Backoff::new(PATIENCE);
        loop {
            let response =
                self.client.send(Method::POST, listed.unwrap_or(&usual), Some(&body), None).await?;
            // Lenovo has no actions, and takes a change of the drive itself.
            if listed.is_none() && matches!(response.status.as_u16(), 404 | 405 | 501) {
                let change = json!({"Image": image, "Inserted": image.is_some()});
                return self.client.patch(path, drive, &change).await;
            }
            let is_named =
                |fields: &mut Fields| fields.iter().any(|(name, _)| response.names(&[name]));
            let named = Vec::from_iter(extras.extract_if(.., is_named).flatten());
            if named.is_empty() && !(response.asks_for_time() && busy.wait().await) {
                return Ok(response);
            }
            named.into_iter().for_each(|(name, value)| body[name] = value);
        }
    }
}

/// Fields that go together.
type Fields = Vec<(&'static str, Value)>;

fn extra_fields(image: &str) -> Vec<Fields> {
    let scheme = image.split(':').next().unwrap_or_default().to_uppercase();
    let protocol = if scheme == "SMB" { "CIFS".into() } else { scheme };
    vec![
        vec![("TransferProtocolType", protocol.into())],
        vec![("TransferMethod", "Stream".into())],
        vec![("Inserted", true.into())],
        vec![("WriteProtected", true.into())],
        // NVIDIA's want a login even for a server that does not.
        vec![("UserName", "none".into()), ("Password", "none".into())],
    ]
}
