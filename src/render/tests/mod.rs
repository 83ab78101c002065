//! What the recorded cases in `tests/data/render` cannot show: messages, limits and additions.

mod configs;
mod duplicates;
mod engines;
mod labels;
mod limits;
mod mutations;
mod numbers;

use serde_json::{Value, json};

use super::{testing::Catalog, *};

const BUTANE: &str = "variant: fcos\nversion: 1.5.0\n";

fn variables() -> Value {
    json!({
        "name": "node1", "empty": "", "size": 21_000_000, "lines": "a\nb", "keys": ["k1", "k2"],
        "net": {"dns": ["192.0.2.1"], "dhcp": "no", "mtu": 9000},
        "rackboot": {"token": "eyJ.SECRET.sig"},
        "request": {"query": {"os": "installed"}, "raw_query": "os=installed"},
    })
}

fn render(path: &str, source: &str) -> Result<String, String> {
    Catalog::of(&[(path, source)]).text(path, &variables())
}

#[track_caller]
fn assert_fails(outcome: Result<String, String>, wanted: &str) {
    let error = outcome.map(|text| text.len()).expect_err(wanted);
    assert!(error.contains(wanted), "{error:?} lacks {wanted:?}");
}
