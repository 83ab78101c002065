//! Screens at which a boot waits for someone who is not there.

use crate::model::screen::Screen;

/// Systems print these when they have given up, or before they wait for a key.
const LAST_WORDS: [&str; 16] = [
    "Kernel panic - not syncing",
    "grub rescue>",
    // initramfs-tools, dracut and systemd.
    "(initramfs)",
    "Entering emergency mode",
    "You are in emergency mode",
    "Press Enter for maintenance",
    "Give root password for maintenance",
    // Flatcar and Fedora CoreOS, when Ignition fails.
    "Press Enter for emergency shell",
    // Ubuntu's installer.
    "An error occurred. Press enter to start a shell",
    "Continue with autoinstall?",
    "Continue in basic mode",
    // Anaconda.
    "Please make a selection from",
    "Please respond 'yes' or 'no'",
    "Press ENTER to exit",
    // Debian's installer, with its text front end.
    "Prompt: '?' for help",
    "[Press enter to continue]",
];
/// The ends of any program's question.
const ANSWERS: [&str; 4] = ["y/n", "y,n", "yes/no", "yes|no"];
/// Debian's installer starts the title of each question with its priority. A progress bar has none.
const PRIORITIES: [&str; 4] = ["[!!] ", "[!] ", "[?] ", "[.] "];
/// The kernel may print after a prompt, and the cause comes before it.
const LINES_AROUND: usize = 6;

/// What a screen at which a boot has stopped says.
#[derive(Debug, PartialEq, Eq)]
pub struct Stop {
    /// The same for as long as it is the same stop, even if a countdown runs.
    pub heading: String,
    pub lines: Vec<String>,
}

/// Only an installer has no business asking for yes or no.
pub fn stop(screen: &Screen, is_installing: bool) -> Option<Stop> {
    let lines = screen.lines();
    if let Some(dialog) = dialog(&lines) {
        return Some(Stop { heading: dialog.concat(), lines: dialog });
    }
    let ending_at = |last: usize, heading: &str| {
        let lines = &lines[last.saturating_sub(LINES_AROUND)..=last];
        Stop {
            heading: heading.into(),
            lines: lines.iter().map(|line| line.trim().into()).collect(),
        }
    };
    // The layout of Ubuntu's first screen puts its buttons well above the last line.
    let is_recent = |at: usize| at + LINES_AROUND >= lines.len() || lines[at].ends_with(" ]");
    let last_words = (0..lines.len()).rev().filter(|at| is_recent(*at)).find_map(|at| {
        LAST_WORDS.iter().find(|words| lines[at].contains(*words)).map(|words| ending_at(at, words))
    });
    last_words.or_else(|| {
        let prompt = screen.prompt().to_lowercase();
        let end = prompt.trim_end_matches([' ', ':', '?', ')', ']']);
        let asks = is_installing && ANSWERS.iter().any(|answers| end.ends_with(answers));
        Some(ending_at(lines.len().checked_sub(1).filter(|_| asks)?, &prompt))
    })
}

/// The title and the text of a question of Debian's installer, without their frame.
fn dialog(lines: &[String]) -> Option<Vec<String>> {
    let is_frame = |c: char| ('\u{2500}'..='\u{25ff}').contains(&c) || "+-| ".contains(c);
    let inside = |line: &String| {
        line.trim_matches(is_frame).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let is_title = |line: &String| {
        !line.trim_start().starts_with('[')
            && PRIORITIES.iter().any(|mark| line.trim_start_matches(is_frame).starts_with(mark))
    };
    let is_bottom = |line: &&String| line.contains(['└', '┘']) || line.contains("+--");
    let (title, rest) = lines[lines.iter().rposition(is_title)?..].split_first()?;
    let text = rest.iter().take_while(|line| !is_bottom(line));
    Some([title].into_iter().chain(text).map(inside).filter(|line| !line.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str, is_installing: bool) -> Option<String> {
        let screen = Screen::of(text.as_bytes());
        stop(&screen, is_installing).map(|stop| stop.lines.join(" / "))
    }

    #[test]
    fn a_question_of_debians_installer_is_quoted_without_its_frame() {
        let want = "[!!] Configure the network / Continue without a default route? / <Yes> <No>";
        let screens = [
            "[ (1*installer) 2 shell ][ Jan 02 9:10 ]\n  ┌──┤ [!!] Configure the network ├──┐\n  │   │\n  \
             │ Continue without a default route? │\n  │ <Yes>     <No> │\n  └─────┘\n<Tab> moves",
            "  +--| [!!] Configure the network |--+\n  | Continue without a default route? |\n  \
             | <Yes>   <No> |\n  +------+\n<Tab> moves",
        ];
        for screen in screens {
            assert_eq!(words(screen, true).unwrap(), want);
        }
    }

    #[test]
    fn last_words_are_quoted_with_the_lines_before_them() {
        for last in LAST_WORDS {
            let screen = format!("the cause\n{last} \n[ 12.5] usb 1-1: new device\n");
            assert_eq!(words(&screen, false).unwrap(), format!("the cause / {last}"));
        }
        let ubuntu = format!("  [ Continue in basic mode > ]\n{}", "help\n".repeat(10));
        assert!(words(&ubuntu, true).is_some());
    }

    #[test]
    fn only_an_installer_is_stopped_by_yes_or_no() {
        for prompt in ["Erase it? [y/N] ", "Proceed anyway? (y,N) ", "Go on (yes/no)?"] {
            assert_eq!(words(prompt, true).unwrap(), prompt.trim());
            assert_eq!(words(prompt, false), None);
            assert_eq!(words(&format!("{prompt}y\n"), true), None);
        }
    }

    #[test]
    fn progress_and_what_is_long_past_are_no_stop() {
        let past = format!("Press Enter for maintenance\n{}", "starting\n".repeat(LINES_AROUND));
        let screens =
            ["", "┌──┤ Installing the base system ├──┐\n│ 6% │", "[!] a script's warning", &past];
        for screen in screens {
            assert_eq!(words(screen, true), None, "{screen}");
        }
    }
}
