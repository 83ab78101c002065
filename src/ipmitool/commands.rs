//! The first word of a command.

use super::{
    Context, Outcome, Words, channel, chassis, dcmi, fru, lan, mc, raw, sel, sensors, session, sol,
    user,
};

/// Those that talk to the BMC.
pub const COMMANDS: [&str; 16] = [
    "power", "chassis", "mc", "bmc", "lan", "user", "channel", "session", "sdr", "sensor", "sel",
    "event", "fru", "dcmi", "sol", "raw",
];

pub async fn run(cx: &mut Context, command: &str, words: Words<'_>) -> Outcome {
    match command {
        "power" => chassis::power(cx, words).await,
        "chassis" => chassis::run(cx, words).await,
        "mc" | "bmc" => mc::run(cx, words).await,
        "lan" => lan::run(cx, words).await,
        "user" => user::run(cx, words).await,
        "channel" => channel::run(cx, words).await,
        "session" => session::run(cx, words).await,
        "sdr" => sensors::sdr(cx, words).await,
        "sensor" => sensors::sensor(cx, words).await,
        "sel" => sel::run(cx, words).await,
        "event" => sel::raise(cx, words).await,
        "fru" => fru::run(cx, words).await,
        "dcmi" => dcmi::run(cx, words).await,
        "sol" => sol::run(cx, words).await,
        _ => raw::run(cx, words).await,
    }
}
