//! The keys that an agent sends to the server, and all that a TPM says to the agent.

use std::io;

use rand::{SeedableRng, rngs::StdRng};

use super::{AttestationKey, Challenge, EndorsementKey, Tpm, Transport};
use crate::fuzz::{Target, messages, seed};

pub const TARGET: Target = Target { name: "tpm", run, seeds };

/// Gives the responses of an input in turn, whatever it is asked.
struct Script<'a>(std::vec::IntoIter<&'a [u8]>);

impl Transport for Script<'_> {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        assert_eq!(command[2..6], (command.len() as u32).to_be_bytes());
        self.0.next().map(Vec::from).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn pause(&mut self) {}
}

fn challenge(endorsement: &EndorsementKey, attestation: &AttestationKey) -> Challenge {
    let mut random = StdRng::seed_from_u64(0);
    let challenge = Challenge::new((endorsement, attestation), &[7; 32], &mut random).unwrap();
    assert_eq!([challenge.credential_blob.len(), challenge.encrypted_seed.len()], [68, 256]);
    challenge
}

/// Two messages are the public areas of the keys. Any other number are a TPM's responses.
fn run(input: &[u8]) -> bool {
    let all = Vec::from_iter(messages(input).map(|(_, message)| message));
    if let [endorsement, attestation] = all[..] {
        let keys = EndorsementKey::parse(endorsement).zip(AttestationKey::parse(attestation));
        let Some(keys) = keys else { return false };
        assert_eq!([keys.0.area(), keys.1.area()], [endorsement, attestation]);
        challenge(&keys.0, &keys.1);
        return true;
    }
    let Ok(mut tpm) = Tpm::load(Script(all.into_iter()), true) else { return false };
    let challenge = Challenge { credential_blob: vec![1; 68], encrypted_seed: vec![2; 256] };
    tpm.activate(&challenge).is_ok()
}

pub fn endorsement_area() -> Vec<u8> {
    let mut area = EndorsementKey::template();
    area.iter_mut().rev().take(256).for_each(|byte| *byte = 0xc5);
    area
}

pub fn attestation_area() -> Vec<u8> {
    let template = AttestationKey::template();
    [&template[..template.len() - 4], &sized(&[1; 32]), &sized(&[2; 32])].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

fn response(code: u32, handle: &[u8], parameters: &[u8], sessions: usize) -> Vec<u8> {
    let (tag, length) = match sessions {
        0 => ([0x80, 1], Vec::new()),
        _ => ([0x80, 2], (parameters.len() as u32).to_be_bytes().into()),
    };
    let body = [handle, &length, parameters, &[0, 0, 1, 0, 0].repeat(sessions)].concat();
    [&tag[..], &(body.len() as u32 + 10).to_be_bytes(), &code.to_be_bytes(), &body].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let (name, hierarchy) = (sized(&[3; 34]), [0x40, 0, 0, 7]);
    let ticket = |tag: u8| [&[0x80, tag], &hierarchy[..], &[0, 0]].concat();
    let created = |area: Vec<u8>| {
        let creation = sized(&[&[0; 6][..], &[1, 0, 0x10], &[0; 6]].concat());
        let parameters = [sized(&area), creation, sized(&[4; 32]), ticket(0x21), name.clone()];
        response(0, &[0x80, 0, 0, 0], &parameters.concat(), 1)
    };
    let rest = [
        created(attestation_area()),
        response(0, &[3, 0, 0, 0], &sized(&[5; 32]), 0),
        response(0, &[], &[sized(&[]), ticket(0x23)].concat(), 1),
        response(0, &[], &sized(&[7; 32]), 2),
    ];
    let plain = |code| response(code, &[], &[], 0);
    let stored = [sized(&endorsement_area()), name.clone(), name.clone()].concat();
    let starts = [
        vec![response(0, &[], &stored, 0)],
        vec![plain(0x18b), plain(0x922), created(endorsement_area())],
        vec![plain(0x100), plain(0), created(endorsement_area())],
    ];
    let scripts = starts.into_iter().map(|start| [&start[..], &rest].concat());
    let all = scripts.chain([vec![endorsement_area(), attestation_area()]]);
    all.map(|messages| seed(messages.into_iter().map(|message| (0, message)))).collect()
}
