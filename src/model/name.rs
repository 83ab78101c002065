//! Names that become file names.

/// Leaves room for an extension, and for the affixes of a temporary file, in 255 bytes.
const MAX_NAME: usize = 230;
const MAX_DEPTH: usize = 8;

/// Checks the name of a group, profile or machine. The error completes "the name …".
pub fn check_name(name: &str) -> Result<(), &'static str> {
    match name {
        "" => Err("is empty"),
        _ if name == "." || name.starts_with("..") => Err("starts with \"..\" or is \".\""),
        _ if name.len() > MAX_NAME => Err("is longer than 230 bytes"),
        _ if name.contains(['/', '\\']) => Err("holds a slash"),
        _ if name.contains(char::is_control) => Err("holds a control character"),
        _ => Ok(()),
    }
}

/// Checks a name that may reach into subdirectories, but not out of its own directory.
pub fn check_path(path: &str) -> Result<(), &'static str> {
    if path.split('/').count() > MAX_DEPTH {
        return Err("is more than 8 directories deep");
    }
    if path.contains('/') && path.split('/').any(str::is_empty) {
        return Err("starts or ends with a slash, or holds two in a row");
    }
    path.split('/').try_for_each(check_name)
}

/// What a host name can hold of a text.
pub fn host_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-").to_ascii_lowercase();
    name[..name.len().min(58)].trim_end_matches('-').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_their_directory() {
        for path in ["", "..", "../a", "a/../b", "/a", "a/", "a//b", "a\\b", "a\nb", "./a"] {
            assert!(check_path(path).is_err(), "{path:?}");
        }
        for path in ["a", "a/b.ign", ".hidden", "a..b"] {
            assert_eq!(check_path(path), Ok(()), "{path:?}");
        }
    }
}
