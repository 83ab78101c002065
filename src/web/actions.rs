//! What takes more than the read-only role. Changes go through the audit log, as gRPC's do.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Answer, Call, Web, reply};
use crate::{
    access::{Actor, Change, Session},
    boot::{MachineRef, OperationKind, Refusal},
    console::{ConsoleOutput, console_lines},
    model::{AuditResult, BmcConfig, Labels, MacAddr, Machine, MachineAction, PowerAction},
    operations::{Order, Progress, Task},
};

const CONSOLE_LINES: usize = 400;
/// A credential can be split between packets, so the whole tail is masked and sent each time.
const CONSOLE_BYTES: usize = 16 * 1024;
const CONSOLE_PAUSE: Duration = Duration::from_millis(200);
/// Only a write shows that a viewer has left, and the console is held until then.
const HEARTBEAT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Ordered {
    name: String,
    action: String,
    /// Names the profile and the disk that the page was showing.
    approval: Option<String>,
}

#[derive(Deserialize)]
struct Adopted {
    mac: MacAddr,
    name: String,
    labels: Labels,
    bmc: Option<Login>,
}

/// Not a whole `bmc` section, whose other keys name files on the server.
#[derive(Deserialize)]
struct Login {
    address: String,
    username: String,
    password: String,
}

impl Web {
    /// Answers once the power has changed. The page shows the boot as it goes on.
    pub(super) async fn order(&self, actor: &Actor, call: &mut Call) -> Answer {
        let Ordered { name, action, approval } = call.form().await?;
        let power = |action: PowerAction| {
            (action.into(), Ok(Task::Power { action, boot: None, timeout: None }))
        };
        let (known, work): (MachineAction, _) = match action.as_str() {
            "power on" => power(PowerAction::On),
            "power off" => power(PowerAction::Off),
            "power cycle" => power(PowerAction::Cycle),
            "power soft" => (MachineAction::Shutdown, Err(OperationKind::Stop)),
            "provision" => (MachineAction::Provision, Err(OperationKind::Provision)),
            _ => return Err(Refusal::invalid(format!("there is no action called {action:?}"))),
        };
        let begin = async {
            let (subject, caller) =
                (MachineRef::find(&self.records.snapshot(), &name)?, actor.to_string());
            match work {
                Ok(task) => {
                    Ok(self.operations.command(vec![subject], task, (&caller, Default::default())))
                }
                Err(kind) => {
                    let mut order = Order::new(kind, caller, Default::default());
                    order.seen.extend(approval.map(|approval| (subject.name.clone(), approval)));
                    self.operations.order(vec![subject], order, std::future::pending()).await
                }
            }
        };
        let change = Change::new(known.role(), known.name(), &name)
            .essential_if(known == PowerAction::Off.into());
        let mut progress =
            self.access.audited((actor, change), AuditResult::Accepted, begin).await?;
        while let Some(news) = progress.recv().await {
            if let Progress::Result(.., result) = news {
                return Ok(reply::json(&json!({"detail": result?.detail})));
            }
        }
        Err(Refusal::broken(format!("the order ended with no result; see the timeline of {name}")))
    }

    pub(super) async fn adopt(&self, actor: &Actor, call: &mut Call) -> Answer {
        let Adopted { mac, name, labels, bmc } = call.form().await?;
        let bmc = bmc.map(|Login { address, username, password }| {
            let password = Some(password).filter(|it| !it.is_empty()).map(Into::into);
            BmcConfig { address, username, password, ..BmcConfig::default() }
        });
        let machine =
            Machine { name: name.clone(), macs: vec![mac], labels, bmc, ..Machine::default() };
        let put = async {
            if self.records.snapshot().machines.get(&name).is_some() {
                return Err(Refusal::invalid(format!(
                    "machine {name:?} exists; choose another name"
                )));
            }
            self.inventory.put_machine(machine, false, actor).await
        };
        let change = Change::new(MachineAction::Declare.role(), "put", format!("machines/{name}"));
        self.access.audited((actor, change), AuditResult::Done, put).await?;
        tracing::info!("{actor} put machines/{name}");
        Ok(reply::json(&json!({})))
    }

    pub(super) async fn console_log(&self, actor: &Actor, call: &Call) -> Answer {
        let name = call.parameter("name");
        self.access.authorize(
            actor,
            &Change::new(MachineAction::Console.role(), "read the console log", &name),
        )?;
        let log = self.consoles.console_log(&name).await.unwrap_or_default();
        Ok(reply::json(&json!({"lines": console_lines(&log, CONSOLE_LINES)})))
    }

    /// Shows the console until the viewer leaves or their session ends. It types nothing.
    pub(super) async fn watch_console(
        &self,
        actor: &Actor,
        session: Session,
        call: &mut Call,
    ) -> Answer {
        let Named { name } = call.form().await?;
        let open = async { self.consoles.open_console(&name, false, &actor.to_string()) };
        let change = Change::new(MachineAction::Console.role(), "console", &name);
        let viewer = self.access.audited((actor, change), AuditResult::Accepted, open).await?;
        let screens = stream::unfold(Some((viewer, Vec::new(), String::new())), |state| async {
            let (mut viewer, mut tail, mut status) = state?;
            let mut until = Instant::now() + HEARTBEAT;
            while let Ok(output) = timeout_at(until, viewer.next()).await {
                match output {
                    ConsoleOutput::Text(text) => tail.extend(text),
                    ConsoleOutput::Connected => status = "connected".into(),
                    ConsoleOutput::Notice(notice) => status = notice,
                    ConsoleOutput::Failed(refusal) => {
                        return Some((json!({"error": refusal.message}), None));
                    }
                }
                until = until.min(Instant::now() + CONSOLE_PAUSE);
            }
            tail.drain(..tail.len().saturating_sub(CONSOLE_BYTES));
            let screen = json!({"lines": console_lines(&tail, CONSOLE_LINES), "status": status});
            Some((screen, Some((viewer, tail, status))))
        });
        let sessions = self.sessions.clone();
        let screens =
            screens.take_while(move |_| std::future::ready(sessions.signed_in(&session).is_some()));
        Ok(reply::lines(screens.take_until(self.shutdown.begun())))
    }
}
