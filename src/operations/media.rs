//! One machine's virtual CD drive.

use url::Url;

use super::job::{Done, Job};
use crate::{
    boot::{Refusal, Result},
    model::Outcome,
};

impl Job {
    pub async fn media(&self, image: Option<&str>) -> Result<Done> {
        let name = image.map(file_name).transpose()?;
        let mut bmc = self.connect(None).await?;
        let changed = bmc.set_media(image).await;
        bmc.close().await;
        let changed = changed?;
        let detail = match name {
            Some(name) => format!("its virtual CD drive holds {name:?}"),
            None => "its virtual CD drive is empty".into(),
        };
        self.note(Outcome::Done, &detail);
        Ok(Done::new(None, changed, detail))
    }
}

/// Only this much is recorded, since a query may hold a signature.
fn file_name(image: &str) -> Result<String> {
    let url = Url::parse(image).ok().filter(|url| url.has_host() && url.password().is_none());
    let url = url.ok_or_else(|| {
        Refusal::invalid(
            "the image must be a URL with no password, such as http://HOST/assets/boot.iso",
        )
    })?;
    Ok(url.path().rsplit('/').next().unwrap_or_default().into())
}
