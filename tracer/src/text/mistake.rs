//! Errors that point at the mistake in what the user typed, and offer what was probably meant.

use console::measure_text_width;

use crate::model::printable;

/// The characters shown on each side of the start of a mistake.
const CONTEXT: usize = 70;

/// What is wrong with a part of some text.
#[derive(Debug)]
pub struct Mistake<'a> {
    part: &'a str,
    message: String,
}

impl<'a> Mistake<'a> {
    /// `part` is a slice of the text, and empty where something is missing.
    pub fn at(part: &'a str, message: impl Into<String>) -> Self {
        Self { part, message: message.into() }
    }

    /// The message, then `text` with carets under the part.
    pub fn shown_in(self, text: &str) -> anyhow::Error {
        let start = self.part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
        let (before, from) = text.split_at_checked(start).unwrap_or(("", text));
        let first = before.char_indices().rev().nth(CONTEXT - 1).map_or(0, |(index, _)| index);
        let last = from.char_indices().nth(CONTEXT).map_or(from.len(), |(index, _)| index);
        let dots = |is_cut| if is_cut { "..." } else { "" };
        let lead = format!("{}{}", dots(first > 0), printable(&before[first..]));
        let marked = from.get(..self.part.len().min(last)).unwrap_or_default();
        anyhow::anyhow!(
            "{}\n    {lead}{}{}\n    {}{}",
            printable(&self.message),
            printable(&from[..last]),
            dots(last < from.len()),
            " ".repeat(measure_text_width(&lead)),
            "^".repeat(measure_text_width(&printable(marked)).max(1)),
        )
    }
}

/// The candidate that is fewest edits from `word`, if it is close enough to be a slip.
pub fn nearest<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let word = word.to_lowercase();
    let most_edits = (word.len() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(word.len()) <= most_edits)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(edits, _)| *edits <= most_edits)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, candidate)| candidate)
}

/// The end of a message that offers the nearest candidate, or nothing.
pub fn suggestion<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> String {
    did_you_mean(nearest(word, candidates))
}

pub fn did_you_mean(name: Option<impl AsRef<str>>) -> String {
    name.map(|name| format!("; did you mean `{}`?", name.as_ref())).unwrap_or_default()
}

/// The text above an error's carets.
#[cfg(test)]
pub fn marked(error: &anyhow::Error) -> String {
    let error = error.to_string();
    let lines: Vec<_> = error.lines().collect();
    lines[1].chars().zip(lines[2].chars()).filter(|(_, under)| *under == '^').map(|(c, _)| c).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn carets_line_up_under_wide_and_escaped_characters() {
        let text = "名\tab cd";
        let shown = Mistake::at(&text[7..], "no").shown_in(text).to_string();
        assert_eq!(shown, "no\n    名\\tab cd\n           ^^");
    }

    #[test]
    fn a_long_text_is_shown_around_the_mistake() {
        let text = format!("{}X{}", "a".repeat(500), "b".repeat(500));
        let shown = Mistake::at(&text[500..501], "no").shown_in(&text).to_string();
        let lines: Vec<_> = shown.lines().collect();
        assert_eq!(lines[1].find('X'), lines[2].find('^'));
        assert!(lines[1].len() < 160);
    }

    #[test]
    fn only_near_names_are_offered() {
        assert_eq!(nearest("CYLCES", ["faults", "cycles"]), Some("cycles"));
        assert_eq!(nearest("banana", ["faults", "cycles"]), None);
    }
}
