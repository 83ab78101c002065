//! Bytes that are not UTF-8 travel through an engine as private-use characters.

const STAND_INS: u32 = 0x10_ff00;

/// None stands for ASCII. Those are the marks of labels.
fn hidden_in(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(STAND_INS)?).ok().filter(|byte| !byte.is_ascii())
}

pub fn hide(bytes: &[u8]) -> String {
    let hide = |byte: u8| char::from_u32(STAND_INS + u32::from(byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            // A stand-in that the file really holds is hidden too, so that it comes back.
            if hidden_in(c).is_some() {
                text.extend(c.to_string().bytes().filter_map(hide));
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(hide));
    }
    text
}

pub fn restore(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match hidden_in(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    bytes
}
