//! What the page's view of a config holds.

use std::fs;

use super::{Page, site};
use crate::bmc::board::Board;

#[test]
fn a_config_holds_no_token_or_secret_and_no_more_than_render_shows() {
    let boards = [Board::start()];
    let mut site = site(&boards, &[]);
    let value = site.0.data.scratch("value");
    fs::write(&value, "the-join-key").unwrap();
    site.0.cli(&["secret", "put", "key", "--machine=node01", "-f", value.to_str().unwrap()]).ok();
    site.0.data.write("generic/token", "{{.rackboot.token}} {{.rackboot.secrets.key}} rootpw x");
    site.0.crash_and_restart();
    site.run("machine provision node01 --no-wait").ok();
    let served = site.0.get(&site.boot(1)).ok();
    assert!(served.starts_with("ey") && served.contains("the-join-key"), "{served}");

    let rendered = site.run("render node01").ok();
    let reply = Page::open(&site.0, "admin").get("config?name=node01&part=generic");
    let shown = reply.json()["text"].as_str().unwrap().to_owned();
    assert_eq!(shown, rendered);
    let words = Vec::from_iter(shown.split(' ').filter(|word| !word.starts_with("PLACEHOLDER-")));
    assert_eq!(words, ["rootpw", "x"]);
}
