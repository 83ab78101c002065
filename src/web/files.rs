//! The page's files, which are built into the binary.

use super::reply;
use crate::transport::http::Reply;

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: [(&str, &str); 22] = files!(
    "index.html" "icon.svg" "style.css" "api.js" "app.js" "catalog.js" "discovered.js" "dom.js"
    "grid.js" "machine.js" "waterfall.js" "actions.js" "bmcs.js" "console.js" "edits.js" "hardware.js"
    "operations.js" "orders.js" "preview.js" "progress.js" "rpc.js" "selection.js"
);

pub fn find(path: &str) -> Option<Reply> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let (name, text) = FILES.into_iter().find(|(name, _)| *name == wanted)?;
    let kind = mime_guess::from_path(name).first_or_text_plain();
    Some(reply::typed(&format!("{kind}; charset=utf-8"), text))
}
