//! PTX text: cleaning it, and reading its target and kernels. The driver parses the rest.

use std::iter;

use se_core::{Dim3, Result};

use super::sm::{self, Target};
use super::{Declaration, Format, Kernels, damaged, decode_text};

/// The text as the driver's assembler takes it: ASCII even in comments, with plain line ends.
pub(super) fn clean(bytes: &[u8]) -> Result<String> {
    let text = decode_text(bytes);
    let text = text.trim_end_matches('\0');
    if let Some(at) = text.find('\0') {
        return Err(damaged(
            Format::Ptx,
            format_args!("it has a NUL at byte {at}, before its end"),
        ));
    }
    Ok(text.replace(|c: char| !c.is_ascii(), "?"))
}

/// Words, strings and single marks, without comments.
pub(super) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "_$%.".contains(c);
    iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let past = |start: usize, end: &str| {
                text[start..].find(end).map_or(text.len(), |at| start + at + end.len())
            };
            let (len, is_comment) = match text.chars().next()? {
                '/' if text.starts_with("//") => (past(2, "\n"), true),
                '/' if text.starts_with("/*") => (past(2, "*/"), true),
                '"' => (past(1, "\""), false),
                c if in_word(c) => (text.find(|c| !in_word(c)).unwrap_or(text.len()), false),
                c => (c.len_utf8(), false),
            };
            let token;
            (token, text) = text.split_at(len);
            if !is_comment {
                return Some(token);
            }
        }
    })
}

pub(super) fn check(text: &str, device: u32) -> Result<Kernels> {
    let (mut kernels, mut target, mut depth) = (Kernels::new(), None, 0isize);
    // The kernel whose body has not begun yet.
    let mut heading = None;
    let mut tokens = tokens(text).peekable();
    while let Some(token) = tokens.next() {
        match token {
            ".target" => target = target.or(tokens.next()),
            ".entry" => heading = Some((tokens.next().unwrap_or_default(), Declaration::default())),
            ".reqntid" => {
                let mut block = [Some(1); 3];
                for extent in &mut block {
                    *extent = tokens.next().and_then(|number| number.parse().ok());
                    if tokens.next_if_eq(&",").is_none() {
                        break;
                    }
                }
                if let (Some((_, kernel)), [Some(x), Some(y), Some(z)]) = (&mut heading, block) {
                    kernel.required_block = Some(Dim3::new(x, y, z));
                }
            }
            "{" => {
                depth += 1;
                kernels.extend(heading.take().map(|(name, kernel)| (name.to_owned(), kernel)));
            }
            "}" => depth -= 1,
            // A forward declaration has no body.
            ";" if depth == 0 && heading.is_some() && tokens.peek() != Some(&"{") => heading = None,
            _ => {}
        }
    }
    if depth != 0 || heading.is_some() {
        return Err(damaged(Format::Ptx, "it ends inside a function, or its braces do not match"));
    }
    let target = target.ok_or_else(|| damaged(Format::Ptx, "it has no `.target`"))?;
    // A name that is newer than this code is the driver's to judge.
    if let Some(target) = Target::of_ptx(target) {
        sm::require(Format::Ptx, &[target], device)?;
    }
    Ok(kernels)
}
