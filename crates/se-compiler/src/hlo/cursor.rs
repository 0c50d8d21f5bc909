//! Reading tokens.

use se_core::error;
use se_transfer::Shape;

use crate::fault::{Fault, Result};

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Skips white space and comments, and gives the text after them.
    pub fn peek(&mut self) -> &'a str {
        loop {
            self.0 = self.0.trim_ascii_start();
            let end = match self.0.as_bytes() {
                [b'/', b'*', ..] => "*/",
                [b'/', b'/', ..] => "\n",
                _ => return self.0,
            };
            let comment = &self.0[2..];
            self.0 = comment.split_once(end).map_or(&comment[comment.len()..], |(_, rest)| rest);
        }
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn end(mut self) -> Result<()> {
        if self.peek().is_empty() { Ok(()) } else { Err(self.expected("nothing more")) }
    }

    pub fn expected(mut self, what: &str) -> Fault {
        let error = match self.peek().split_ascii_whitespace().next() {
            Some(found) => {
                let found: String = found.chars().take(24).collect();
                error!(InvalidArgument, "expected {what}, found `{}`", found.escape_debug())
            }
            None => error!(InvalidArgument, "expected {what}, found nothing more"),
        };
        Fault::from(error).at(self.0)
    }

    /// The next run of ASCII characters that `belong`, which may be empty.
    pub fn take(&mut self, belong: impl Fn(u8) -> bool) -> &'a str {
        let text = self.peek();
        let end = text.bytes().position(|byte| !byte.is_ascii() || !belong(byte));
        let taken;
        (taken, self.0) = text.split_at(end.unwrap_or(text.len()));
        taken
    }

    pub fn name(&mut self, what: &str) -> Result<&'a str> {
        self.eat("%");
        match self.take(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            "" => Err(self.expected(what)),
            name => Ok(name),
        }
    }

    /// Reads `word` unless it only starts a longer name.
    pub fn keyword(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.peek().starts_with(word) && ahead.name("").is_ok_and(|it| it == word);
        if found {
            *self = ahead;
        }
        found
    }

    /// An integer small enough that a few can be added without overflow.
    pub fn integer(&mut self) -> Result<i64> {
        let start = *self;
        let digits = self.take(|byte| byte.is_ascii_digit() || byte == b'-');
        let value = digits.parse().ok().filter(|value: &i64| value.unsigned_abs() <= 1 << 48);
        value.ok_or_else(|| start.expected("an integer of at most 48 bits"))
    }

    pub fn size(&mut self) -> Result<usize> {
        let start = *self;
        self.integer()?.try_into().map_err(|_| start.expected("a number that is not negative"))
    }

    pub fn shape(&mut self) -> Result<Shape> {
        let shape;
        (shape, self.0) =
            Shape::parse_prefix(self.peek()).map_err(|error| Fault::from(error).at(self.0))?;
        Ok(shape)
    }

    /// Items with commas between them, and then `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Text up to the first space, comma or closing bracket that is outside all brackets and quotes.
    /// With `group`, the text starts with a bracket and ends with its partner.
    pub fn balanced(&mut self, group: bool) -> Result<&'a str> {
        let text = self.peek();
        let (mut depth, mut quoted, mut end) = (0usize, false, 0);
        while let Some(&byte) = text.as_bytes().get(end) {
            match byte {
                b'\\' if quoted => end += 1,
                b'"' => quoted = !quoted,
                _ if quoted => {}
                b'(' | b'[' | b'{' => depth += 1,
                b')' | b']' | b'}' | b',' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
                b')' | b']' | b'}' => depth -= 1,
                _ => {}
            }
            end += 1;
            if group && depth == 0 {
                break;
            }
        }
        if depth > 0 || quoted {
            let error = error!(InvalidArgument, "a bracket or quote here is never closed");
            return Err(Fault::from(error).at(text));
        }
        self.0 = &text[end..];
        Ok(&text[..end])
    }
}
