//! The names behind IANA's enterprise numbers.

use std::fs;

/// Where distributions keep IANA's list of enterprise numbers.
const REGISTRIES: [&str; 2] =
    ["/usr/share/misc/enterprise-numbers.txt", "/usr/share/misc/enterprise-numbers"];

pub fn name(maker: u32) -> String {
    known_name(maker).unwrap_or(format!("Unknown (0x{maker:02X})"))
}

fn known_name(maker: u32) -> Option<String> {
    let registered = REGISTRIES.iter().find_map(|path| {
        let (bytes, wanted) = (fs::read(path).ok()?, maker.to_string());
        // Each number stands alone on a line, and its owner is on the next.
        let text = String::from_utf8_lossy(&bytes);
        Some(text.lines().skip_while(|line| *line != wanted).nth(1)?.trim().to_owned())
    });
    registered.or_else(|| {
        Some(String::from(match maker {
            11 => "Hewlett-Packard",
            343 => "Intel Corporation",
            674 => "Dell Inc.",
            10876 => "Super Micro Computer Inc.",
            47488 => "Super Micro Computer, Inc.",
            _ => return None,
        }))
    })
}
