//! As much of a Jinja template as can be known before the machine renders it.

/// The text without its tags, line for line.
pub struct Outline {
    pub text: String,
    /// For each line, the branch that holds it. A line that a statement shares has none.
    lines: Vec<Option<usize>>,
    /// Branches are numbered as they open. For each, the last that opened inside it.
    last_inner: Vec<usize>,
}

impl Outline {
    /// `None` if it has a block other than `if`, `for` and `raw`, or one that is not closed.
    pub fn of(source: &str) -> Option<Self> {
        let mut outline =
            Self { text: String::new(), lines: vec![Some(0)], last_inner: vec![usize::MAX] };
        let (mut open, mut rest) = (vec![0], source);
        while let Some((start, close)) = next_tag(rest) {
            outline.copy(&rest[..start], *open.last()?);
            let (inside, after) = rest[start + 2..].split_once(close)?;
            let is_blank = |c: char| " \t\r".contains(c);
            let is_alone = outline.text.trim_end_matches(is_blank).ends_with('\n')
                && after.trim_start_matches(is_blank).chars().next().is_none_or(|c| c == '\n');
            if close == "%}" {
                outline.statement(inside, &mut open)?;
            }
            if close == "}}" && !is_alone {
                // Each stands for a different word, so that no key is taken for another.
                outline.text += &format!("jinja{}", after.len());
            }
            outline.copy(&"\n".repeat(inside.matches('\n').count()), *open.last()?);
            if close == "%}" && !is_alone {
                *outline.lines.last_mut()? = None;
            }
            rest = after;
        }
        outline.copy(rest, 0);
        (open.len() == 1).then_some(outline)
    }

    fn copy(&mut self, text: &str, branch: usize) {
        self.text += text;
        self.lines.extend(text.matches('\n').map(|_| Some(branch)));
    }

    fn statement(&mut self, inside: &str, open: &mut Vec<usize>) -> Option<()> {
        let word =
            inside.split(|c: char| !c.is_ascii_alphabetic()).find(|word| !word.is_empty())?;
        match word {
            "elif" | "else" | "endif" | "endfor" if open.len() > 1 => {
                self.last_inner[open.pop()?] = self.last_inner.len() - 1;
            }
            _ if word.starts_with("end") && word != "endraw" => return None,
            _ => {}
        }
        if matches!(word, "if" | "for" | "elif" | "else") {
            open.push(self.last_inner.len());
            self.last_inner.push(usize::MAX);
        }
        Some(())
    }

    /// Whether one of the lines is sure to be given whenever the other is.
    pub fn gives_both(&self, lines: [usize; 2]) -> bool {
        let branch = |line: usize| *self.lines.get(line.checked_sub(1)?)?;
        let [Some(one), Some(other)] = lines.map(branch) else { return false };
        one.max(other) <= self.last_inner[one.min(other)]
    }
}

/// Where the next tag starts, and what ends it.
fn next_tag(text: &str) -> Option<(usize, &'static str)> {
    text.match_indices('{').find_map(|(start, _)| match text.as_bytes().get(start + 1)? {
        b'{' => Some((start, "}}")),
        b'%' => Some((start, "%}")),
        b'#' => Some((start, "#}")),
        _ => None,
    })
}
