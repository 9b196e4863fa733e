//! The manual's examples, for tests that run them as they are written.

/// Each code block's language and text.
pub fn blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// The text of each code block in that language.
pub fn code<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    blocks(text).filter(move |block| block.0 == language).map(|block| block.1)
}
