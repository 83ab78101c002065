//! The virtual CD drive.

use std::time::Duration;

use hyper::Method;
use serde_json::{Value, json};

use super::{Backoff, Cause, Redfish, link, list};

/// A BMC has a handful, and a longer list is not searched.
const MAX_DRIVES: usize = 16;

impl Redfish {
    /// Returns whether anything changed. `limit` is the wait for each step to show.
    pub async fn set_media(&self, image: Option<&str>, limit: Duration) -> Result<bool, Cause> {
        let (path, drive) = self.cd_drive().await?;
        let was_full = drive["Inserted"] == true;
        // A full drive refuses another image, and the file at the same URL may be a new one.
        if was_full {
            self.change_media(&path, &drive, None, limit).await?;
        }
        if image.is_some() {
            self.change_media(&path, &drive, image, limit).await?;
        }
        Ok(was_full || image.is_some())
    }

    /// On older BMCs the drives belong to the system's manager.
    async fn cd_drive(&self) -> Result<(String, Value), Cause> {
        let mut owner = self.get(&self.system).await?.body;
        if let (None, Some(manager)) =
            (link(&owner["VirtualMedia"]), link(&owner["Links"]["ManagedBy"][0]))
        {
            owner = self.get(manager).await?.body;
        }
        if let Some(drives) = link(&owner["VirtualMedia"]) {
            let drives = self.get(drives).await?.body;
            for path in list(&drives["Members"]).iter().take(MAX_DRIVES).filter_map(link) {
                let drive = self.get(path).await?.body;
                if list(&drive["MediaTypes"]).iter().any(|it| it == "CD" || it == "DVD") {
                    return Ok((path.to_owned(), drive));
                }
            }
        }
        Err(Cause::Other("it lists no virtual CD drive; check its licence and its firmware".into()))
    }

    async fn change_media(
        &self,
        path: &str,
        drive: &Value,
        image: Option<&str>,
        limit: Duration,
    ) -> Result<(), Cause> {
        // Supermicro X11 and X12 refuse Inserted and WriteProtected, which are true by default.
        let (action, body, advice) = match image {
            Some(image) => (
                "InsertMedia",
                json!({"Image": image}),
                "empty; check that the BMC can reach the URL",
            ),
            None => ("EjectMedia", json!({}), "full; reset the BMC and try again"),
        };
        let usual = format!("{}/Actions/VirtualMedia.{action}", path.trim_end_matches('/'));
        let target = drive["Actions"][format!("#VirtualMedia.{action}")]["target"].as_str();
        let response = self.send(Method::POST, target.unwrap_or(&usual), Some(&body), None).await?;
        self.accept(action, response)?;
        let mut backoff = Backoff::new(limit);
        while (self.get(path).await?.body["Inserted"] == true) != image.is_some() {
            if !backoff.wait().await {
                return Err(Cause::NotDone(format!(
                    "waited {} s, but the virtual CD drive is still {advice}",
                    limit.as_secs()
                )));
            }
        }
        Ok(())
    }
}
