//! `inline`, `local`, `contents_local` and `ssh_authorized_keys_local`.

use crate::render::{
    error::{Problem, Warnings},
    ignition::{self, Spec, refuse},
    resources::{Resources, percent_url},
    tree::{Node, read},
};

pub fn embed(
    config: &mut Node,
    spec: Spec,
    resources: &Resources,
    warnings: &mut Warnings,
) -> Result<(), Problem> {
    for reference in config
        .at("ignition.config.merge")
        .items()
        .iter()
        .chain([config.at("ignition.config.replace")])
    {
        check_child(reference, warnings)?;
    }
    let embed = |resource: &mut Node| embed_resource(resource, spec, resources);
    config.find_mut("ignition.config.replace").into_iter().try_for_each(embed)?;
    for list in ["ignition.config.merge", "ignition.security.tls.certificate_authorities"] {
        config.each_mut(list).iter_mut().try_for_each(embed)?;
    }
    for file in config.each_mut("storage.files") {
        file.find_mut("contents").into_iter().try_for_each(embed)?;
        file.each_mut("append").iter_mut().try_for_each(embed)?;
    }
    for volume in config.each_mut("storage.luks") {
        volume.find_mut("key_file").into_iter().try_for_each(embed)?;
    }
    for unit in config.each_mut("systemd.units") {
        embed_unit(unit, resources)?;
        unit.each_mut("dropins").iter_mut().try_for_each(|dropin| embed_unit(dropin, resources))?;
    }
    for user in config.each_mut("passwd.users") {
        for local in user.take("ssh_authorized_keys_local").items() {
            for key in resources.read_text(local)?.lines().filter(|line| !line.is_empty()) {
                user.push("ssh_authorized_keys", Node::from(key).placed(local.line));
            }
        }
    }
    Ok(())
}

/// A config that is merged in has to be sound too.
fn check_child(reference: &Node, warnings: &mut Warnings) -> Result<(), Problem> {
    let inline = reference.get("inline");
    if inline.is_null() || reference.get("compression").is_set() {
        return Ok(());
    }
    let mut doubts = Warnings::default();
    let checked = read::json(inline.text()).and_then(|root| ignition::check_raw(root, &mut doubts));
    let moved = |problem: Problem| problem.within(inline.line, "the inline Ignition config");
    doubts.0.into_iter().for_each(|doubt| warnings.add(moved(doubt)));
    checked.map_err(moved)
}

fn embed_resource(resource: &mut Node, spec: Spec, resources: &Resources) -> Result<(), Problem> {
    let given = ["source", "inline", "local"].iter().filter(|key| resource.has(key)).count();
    refuse(
        given > 1,
        resource,
        "only one of source, inline and local may be given; remove the rest",
    )?;
    let (inline, local) = (resource.take("inline"), resource.take("local"));
    if !local.is_null() {
        set_source(resource, resources.read(&local)?, spec, resources);
    } else if !inline.is_null() {
        set_source(resource, inline.bytes(), spec, resources);
    }
    Ok(())
}

pub fn set_source(resource: &mut Node, contents: &[u8], spec: Spec, resources: &Resources) {
    if spec == Spec(3, 0) {
        return resource.set("source", percent_url(contents));
    }
    // A compression that the author names describes the contents as they already are.
    let may_compress = !resource.get("compression").is_set();
    let data = resources.data_url(contents, may_compress);
    if may_compress {
        // Even "" is said, or a merge would let the resource inherit another's compression.
        resource.set("compression", if data.gzip { "gzip" } else { "" });
    }
    resource.set("source", data.url);
}

fn embed_unit(unit: &mut Node, resources: &Resources) -> Result<(), Problem> {
    let local = unit.take("contents_local");
    refuse(
        !local.is_null() && unit.has("contents"),
        &local,
        "a unit has both contents and contents_local; keep one",
    )?;
    if local.is_set() {
        unit.set("contents", Node::from(resources.read_text(&local)?).placed(local.line));
    }
    Ok(())
}
