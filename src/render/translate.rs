//! Tells the three kinds of text in `ignition/` apart, and gives Ignition for each.

use std::borrow::Cow;

use super::{
    butane, clc,
    error::{Problem, Warnings},
    ignition,
    resources::Resources,
    tree::{Data, read, write},
};

pub fn is_raw(name: &str) -> bool {
    name.ends_with(".ign") || name.ends_with(".ignition")
}

pub fn to_ignition<'a>(
    name: &str,
    text: &'a str,
    resources: &Resources,
    warnings: &mut Warnings,
) -> Result<Cow<'a, str>, Problem> {
    let braced = text.trim_start().starts_with('{');
    if braced || is_raw(name) {
        // JSON is YAML too, so braces alone do not rule out Butane.
        let is_butane = || read::yaml(text).is_ok_and(|(root, _)| root.has("variant"));
        match read::json(text) {
            Ok(root) if is_raw(name) || ignition::is_config(&root) => {
                return ignition::check_raw(root, warnings).map(|()| text.into());
            }
            Err(problem) if is_raw(name) || !is_butane() => return Err(problem),
            _ => {}
        }
    }
    let (root, more) = read::yaml(text)?;
    if let Some(line) = more {
        warnings.add(Problem::new(line, "only the first YAML document counts; join the two"));
    }
    // Ignition boots a machine unconfigured on an empty config, so that is never an accident.
    if !matches!(root.data, Data::Map(_)) {
        let cause = "this is not a config; write Butane, which starts with variant and version";
        return Err(Problem::new(root.line, cause));
    }
    let named_butane = name.split('.').skip(1).any(|part| part == "bu" || part == "butane");
    let keyed = root.entries().iter().any(|(key, _)| key == "variant" || key == "version");
    let config = if keyed || named_butane {
        butane::translate(root, resources, warnings)?
    } else {
        clc::translate(root, resources, warnings)?
    };
    Ok(write::json(&config).into())
}
