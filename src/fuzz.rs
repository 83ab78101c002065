//! The fuzz targets. `fuzz/` runs them under libFuzzer, and the tests run them on their seeds.
//!
//! Each drives a whole handler from a `fuzz.rs` beside it, and panics if a promise is broken.

pub struct Target {
    pub name: &'static str,
    /// Returns whether the handler accepted the input, so that seeds are known to get somewhere.
    pub run: fn(&[u8]) -> bool,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 12] = [
    crate::dhcp::fuzz::V4,
    crate::dhcp::fuzz::V6,
    crate::dns::fuzz::TARGET,
    crate::tftp::fuzz::TARGET,
    crate::bmc::rmcp::fuzz::TARGET,
    crate::ipmitool::fuzz::TARGET,
    crate::render::fuzz::BUTANE,
    crate::render::fuzz::TEMPLATES,
    crate::token::fuzz::TARGET,
    crate::tpm::fuzz::TARGET,
    crate::disks::fuzz::TARGET,
    crate::inventory::import::fuzz::TARGET,
];

/// Parts the messages of one input. Unlike a length, it survives an insertion.
pub(crate) const GAP: &[u8] = b"\xf8\xf9\xfa";

/// Each message's first byte, which steers the driver, and the rest of it.
pub(crate) fn messages(input: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = input;
    std::iter::from_fn(move || {
        let (&control, all) = rest.split_first()?;
        let end = all.windows(GAP.len()).position(|it| it == GAP).unwrap_or(all.len());
        rest = all.get(end + GAP.len()..).unwrap_or_default();
        Some((control, &all[..end]))
    })
}

/// The input that [`messages`] reads as these.
pub(crate) fn seed<T: AsRef<[u8]>>(messages: impl IntoIterator<Item = (u8, T)>) -> Vec<u8> {
    let framed = messages.into_iter().map(|(control, it)| [&[control], it.as_ref()].concat());
    framed.collect::<Vec<_>>().join(GAP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_accepts_many_of_its_seeds_and_survives_their_halves() {
        for Target { name, run, seeds } in TARGETS {
            let seeds = seeds();
            let accepted = seeds.iter().filter(|seed| run(seed)).count();
            assert!(accepted * 3 > seeds.len(), "{name}: {accepted} of {}", seeds.len());
            seeds.iter().for_each(|seed| _ = run(&seed[..seed.len() / 2]));
            assert!(!run(&[]), "{name}");
        }
    }
}
