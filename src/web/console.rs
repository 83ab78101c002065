//! A serial console on the page: its recording, its live screen, and the keys that are typed in it.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Answer, Call, Web, reply, viewers::Registration};
use crate::{
    access::{Actor, Change, Session},
    boot::Refusal,
    console::{ConsoleKeys, ConsoleOutput, Viewer, console_lines},
    model::{AuditResult, MachineAction, screen::Screen},
};

const LOG_LINES: usize = 400;
/// The least time between two screens, which is short enough for an echo to feel immediate.
const FRAME: Duration = Duration::from_millis(30);
/// Only a write shows that a viewer has left, and the console is held until then.
const HEARTBEAT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Typed {
    viewer: String,
    keys: String,
    send_break: bool,
}

struct Watching {
    viewer: Viewer,
    registration: Registration,
    screen: Screen,
    status: String,
}

impl Watching {
    async fn next_frame(&mut self) -> Result<Value, Refusal> {
        let mut until = Instant::now() + HEARTBEAT;
        // A timeout does not end a wait that is always ready.
        while Instant::now() < until
            && let Ok(output) = timeout_at(until, self.viewer.next()).await
        {
            match output {
                ConsoleOutput::Text(text) => self.screen.feed(&text),
                ConsoleOutput::Connected => self.status = "connected".into(),
                ConsoleOutput::Notice(notice) => self.status = notice,
                ConsoleOutput::Failed(refusal) => return Err(refusal),
            }
            until = until.min(Instant::now() + FRAME);
        }
        Ok(json!({
            "viewer": self.registration.id,
            "status": self.status,
            "rows": self.screen.rows(),
            "application_keys": self.screen.wants_application_keys(),
        }))
    }
}

impl Web {
    pub(super) async fn console_log(&self, actor: &Actor, call: &Call) -> Answer {
        let name = call.parameter("name");
        self.access.authorize(
            actor,
            &Change::new(MachineAction::Console.role(), "read the console log", &name),
        )?;
        let log = self.consoles.console_log(&name).await.unwrap_or_default();
        Ok(reply::json(&json!({"lines": console_lines(&log, LOG_LINES)})))
    }

    /// Shows the console until the viewer leaves or their session ends.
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
        let registration = self.viewers.register(viewer.keys.clone());
        let watching = Watching {
            viewer,
            registration,
            screen: Screen::default(),
            status: "connecting".into(),
        };
        let screens = stream::unfold(Some(watching), |watching| async {
            let mut watching = watching?;
            Some(match watching.next_frame().await {
                Ok(frame) => (frame, Some(watching)),
                Err(refusal) => (json!({"error": refusal.message}), None),
            })
        });
        let sessions = self.sessions.clone();
        let screens =
            screens.take_while(move |_| std::future::ready(sessions.signed_in(&session).is_some()));
        Ok(reply::lines(screens.take_until(self.shutdown.begun())))
    }

    pub(super) async fn send_keys(&self, actor: &Actor, call: &mut Call) -> Answer {
        self.access.authorize(actor, &Change::new(MachineAction::Console.role(), "type", ""))?;
        let Typed { viewer, keys, send_break } = call.form().await?;
        let closed = || Refusal::absent("the console is closed or busy; connect again");
        let console = self.viewers.keys(&viewer).ok_or_else(closed)?;
        let text = (!keys.is_empty()).then(|| ConsoleKeys::Text(keys.into_bytes()));
        for keys in text.into_iter().chain(send_break.then_some(ConsoleKeys::Break)) {
            timeout(HEARTBEAT, console.send(keys))
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or_else(closed)?;
        }
        Ok(reply::json(&json!({})))
    }
}
