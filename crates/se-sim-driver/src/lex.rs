//! Just enough of a lexer to find declarations in PTX and in preprocessed C++.

/// Words (which may hold dots), quoted text and single marks, each a slice of `text`. Comments and
/// `#` lines are skipped.
pub(crate) fn tokens(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || "_$.".contains(c);
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let after = |end: &str| rest.split_once(end).map_or("", |(_, after)| after);
        if first == '#' || rest.starts_with("//") {
            rest = after("\n");
        } else if rest.starts_with("/*") {
            rest = after("*/");
        } else {
            let len = match first {
                '"' | '\'' => quoted_len(rest),
                '0'..='9' => rest.find(|c| !is_word(c) && c != '\''),
                _ if is_word(first) => rest.find(|c| !is_word(c)),
                _ => Some(first.len_utf8()),
            };
            let token;
            (token, rest) = rest.split_at(len.unwrap_or(rest.len()));
            tokens.push(token);
        }
        rest = rest.trim_start();
    }
    tokens
}

fn quoted_len(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut at = 1;
    while *bytes.get(at)? != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

/// The index of the bracket that closes the `(` or `{` at `open`.
pub(crate) fn closing(tokens: &[&str], open: usize) -> Option<usize> {
    let opener = *tokens.get(open)?;
    let closer = if opener == "(" { ")" } else { "}" };
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += i32::from(tokens[at] == opener) - i32::from(tokens[at] == closer);
        depth == 0
    })
}
