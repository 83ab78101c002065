//! `dcmi`.

mod discover;
mod power;
mod temperatures;

use serde_json::json;

use super::{Context, Outcome, Report, Words};
use crate::bmc::ipmi::dcmi_settings::{
    DhcpParameter::{FirstTimeout, Options, Restart, RetryInterval, ServerTimeout},
    Label,
};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let mut report = match words.keyword(&[
        "discover",
        "power",
        "sensors",
        "get_temp_reading",
        "thermalpolicy",
        "asset_tag",
        "set_asset_tag",
        "get_mc_id_string",
        "set_mc_id_string",
        "get_conf_param",
        "set_conf_param",
    ])? {
        "discover" => discover::run(cx, words).await,
        "power" => power::run(cx, words).await,
        "sensors" => temperatures::sensors(cx, words).await,
        "get_temp_reading" => temperatures::readings(cx, words).await,
        "thermalpolicy" => temperatures::policy(cx, words).await,
        "asset_tag" => label(cx, words, Label::AssetTag).await,
        "set_asset_tag" => set_label(cx, words, Label::AssetTag).await,
        "get_mc_id_string" => label(cx, words, Label::ControllerName).await,
        "set_mc_id_string" => set_label(cx, words, Label::ControllerName).await,
        "get_conf_param" => dhcp(cx, words).await,
        _ => set_dhcp(cx, words).await,
    }?;
    report.text.push('\n');
    Ok(report)
}

async fn label(cx: &mut Context, words: Words<'_>, label: Label) -> Outcome {
    words.end()?;
    let text = cx.ipmi().await?.label(label).await?;
    Ok(labelled(label, ["Asset tag", "Get Management Controller Identifier String"], &text))
}

async fn set_label(cx: &mut Context, mut words: Words<'_>, label: Label) -> Outcome {
    let text = words.text_within("a text", label.most_bytes())?;
    words.end()?;
    cx.ipmi().await?.set_label(label, text).await?;
    Ok(labelled(
        label,
        ["Set Asset Tag", "Set Management Controller Identifier String Command"],
        text,
    ))
}

fn labelled(label: Label, titles: [&str; 2], text: &str) -> Report {
    let (title, key) = (titles[label as usize], ["asset_tag", "mc_id_string"][label as usize]);
    Report::new(format!("\n {title}: {text}\n"), json!({key: text}))
}

async fn dhcp(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let mut values = [0; 4];
    for (value, parameter) in
        values.iter_mut().zip([Options, FirstTimeout, ServerTimeout, RetryInterval])
    {
        *value = ipmi.dhcp_parameter(parameter).await?;
    }
    let [options, init, timeout, retry] = values;
    let [name, vendor] = [1, 2].map(|bit| if options & bit != 0 { "enabled" } else { "disabled" });
    let text = format!(
        "\n\tDHCP Discovery method\t: \
         \n\t\tManagement Controller ID String is {name}\
         \n\t\tVendor class identifier DCMI IANA and Vendor class-specific Informationa are {vendor}\
         \n\tInitial timeout interval\t: {init} seconds\
         \n\tServer contact timeout interval\t: {timeout} seconds\
         \n\tServer contact retry interval\t: {retry} seconds"
    );
    let json = json!({"dhcp_config": options, "init": init, "timeout": timeout, "retry": retry});
    Ok(Report::new(text, json))
}

async fn set_dhcp(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let names = ["activate_dhcp", "dhcp_config", "init", "timeout", "retry"];
    let at = usize::from(words.choice(&names)?);
    let parameter = [Restart, Options, FirstTimeout, ServerTimeout, RetryInterval][at];
    let value = match parameter.bytes() {
        _ if parameter == Restart => 1,
        1 => words.number::<u8>("a value")?.into(),
        _ => words.number("a value")?,
    };
    words.end()?;
    cx.ipmi().await?.set_dhcp_parameter(parameter, value).await?;
    Ok(Report::new("", json!({names[at]: value})))
}
