//! The assets that a script, an argument or a config names.

use percent_encoding::percent_decode_str;

use super::{Image, Target};
use crate::model::Stage;

/// A file that a script names, under the assets directory.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Expected {
    pub stage: Stage,
    pub path: String,
}

/// The kernel and initrds that come from our own assets.
pub fn expected(target: &Target, base_url: &str) -> Vec<Expected> {
    let initrds = target.initrds.iter().map(|entry| (Stage::Initrd, entry));
    let local = |(stage, entry): (Stage, &String)| {
        Some(Expected { stage, path: local_path(Image::parse(entry).url, base_url)? })
    };
    [(Stage::Kernel, &target.kernel)].into_iter().chain(initrds).filter_map(local).collect()
}

/// The asset that a script's URL or path stands for, where the loader has nothing to expand.
pub fn local_path(url: &str, base_url: &str) -> Option<String> {
    let path = url.strip_prefix(base_url).unwrap_or(url).trim_start_matches('/');
    let path = path.strip_prefix("assets/").filter(|path| !path.contains("${"))?;
    Some(percent_decode_str(path.split('?').next()?).decode_utf8().ok()?.into_owned())
}

/// The asset that a URL in an argument or a config names, if it is on this server and spelt out.
pub fn named_by(url: &str, base_url: &str) -> Option<String> {
    if base_url.is_empty() || !url.contains("/assets/") {
        return None;
    }
    let path = url.split_once(&format!("{base_url}/assets/"))?.1;
    let path = path.split(['?', '#', ';', '"']).next().filter(|path| !path.contains(['$', '%']))?;
    Some(path.to_owned())
}
