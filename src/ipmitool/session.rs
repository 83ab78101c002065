//! `session info`.

use super::{Context, Outcome, Report, Words, report::Sheet};
use crate::bmc::ipmi::sessions::{SessionChoice, SessionInfo};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    words.keyword(&["info"])?;
    let choice = match words.keyword(&["active", "all", "id", "handle"])? {
        "active" => Some(SessionChoice::Own),
        "id" => Some(SessionChoice::Id(words.number("a session id")?)),
        "handle" => Some(SessionChoice::Handle(words.number("a session handle")?)),
        _ => None,
    };
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let sessions = match choice {
        Some(choice) => vec![ipmi.session(choice).await?],
        None => ipmi.sessions().await?,
    };
    Ok(Report::list(sessions.iter().map(|session| describe(session, cx.options.csv))))
}

fn describe(session: &SessionInfo, csv: bool) -> Report {
    let mut sheet = Sheet::new(30);
    sheet.add("session handle", session.handle);
    sheet.add("slot count", session.slots);
    sheet.add("active sessions", session.active);
    if let Some(login) = &session.login {
        sheet.add("user id", login.user);
        sheet.add("privilege level", login.privilege.to_string());
        sheet.add("session type", if login.is_ipmi_2 { "IPMIv2/RMCP+" } else { "IPMIv1.5" });
        sheet.add_as("channel number", &format!("{:#04x}", login.channel), login.channel);
        if let Some((address, mac)) = login.console {
            sheet.add("console ip", address.ip().to_string());
            sheet.add("console mac", mac.to_string());
            sheet.add("console port", address.port());
        }
    }
    sheet.line("");
    if csv { sheet.finish_as_csv() } else { sheet.finish() }
}
