//! XLA's shape syntax.

use std::str::FromStr;

use se_core::{Error, Result, ensure, error};

use super::{ArrayShape, Dims, MAX_NESTING, MAX_RANK, Shape};

/// What XLA can put after a layout's colon, besides the element size.
const UNSUPPORTED_FEATURES: [(&str, &str); 9] = [
    ("SC", "a split configuration"),
    ("S", "a memory space"),
    ("T", "tiling"),
    ("L", "tail padding"),
    ("D", "sparse storage"),
    ("P", "a physical shape"),
    ("M", "a dynamic metadata prefix"),
    ("#", "a sparse index type"),
    ("*", "a sparse pointer type"),
];

impl Shape {
    /// Parses the shape at the start of `text`, and returns it with the text after it.
    ///
    /// ```
    /// let (shape, rest) = se_transfer::Shape::parse_prefix("f32[3,4]=c.npy")?;
    /// assert_eq!((shape.device_size(), rest), (48, "=c.npy"));
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn parse_prefix(text: &str) -> Result<(Self, &str)> {
        Parser::run(text, |parser| Ok((parser.shape(0)?, parser.rest)))
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Parser::run(text, |parser| {
            let shape = parser.shape(0)?;
            parser.skip_blanks();
            if parser.rest.is_empty() { Ok(shape) } else { Err(parser.expected("the end")) }
        })
    }
}

impl FromStr for ArrayShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Shape>()?.as_array().cloned()
    }
}

/// After an error, `rest` starts at the text to blame.
struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn run<T>(text: &'a str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { rest: text };
        parse(&mut parser).map_err(|error| {
            let column = text[..text.len() - parser.rest.len()].chars().count() + 1;
            let shown: String = text.chars().take(80).take_while(|&c| c != '\n').collect();
            let cut = if shown.len() < text.len() { "..." } else { "" };
            error.context(format_args!("shape `{shown}{cut}`, column {column}"))
        })
    }

    fn shape(&mut self, nesting: usize) -> Result<Shape> {
        self.skip_blanks();
        let start = self.rest;
        if start.starts_with('(') {
            ensure!(nesting < MAX_NESTING, InvalidArgument, "tuples nest over {MAX_NESTING} deep");
            self.expect("(")?;
            let mut children = Vec::new();
            self.list(&[")"], |parser| {
                parser.shape(nesting + 1).map(|child| children.push(child))
            })?;
            return self.blame(start, Shape::tuple(children));
        }
        match self.take_while(|c| c.is_ascii_alphanumeric()) {
            "" => Err(self.expected("an element type or `(`")),
            "token" => self.expect("[").and_then(|()| self.expect("]")).map(|()| Shape::Token),
            name => {
                let element = self.blame(start, name.parse())?;
                let (dims, dynamic) = self.dims()?;
                let array = ArrayShape::new(element, &dims).and_then(|array| {
                    dynamic.into_iter().try_fold(array, ArrayShape::with_dynamic)
                });
                let array = self.blame(start, array)?;
                self.layout(array).map(Shape::Array)
            }
        }
    }

    /// The dimensions, and the indices of the dynamic ones.
    fn dims(&mut self) -> Result<(Dims, Dims)> {
        let (mut dims, mut dynamic) = (Dims::new(), Dims::new());
        self.expect("[")?;
        self.list(&["]"], |parser| {
            if parser.eat("<=") {
                dynamic.push(dims.len());
            }
            ensure!(
                !parser.rest.starts_with('?'),
                Unsupported,
                "an unbounded dimension is not supported; give a bound, as in `<=8`"
            );
            parser.push_number(&mut dims, "a dimension's size")
        })?;
        Ok((dims, dynamic))
    }

    fn layout(&mut self, array: ArrayShape) -> Result<ArrayShape> {
        // In HLO a computation's body can follow its result's shape. That starts with a name.
        let inside = self.rest.trim_start().strip_prefix('{').map(str::trim_start);
        let is_layout = self.rest.starts_with('{')
            || inside
                .is_some_and(|text| text.starts_with(|c: char| c.is_ascii_digit() || c == ':'));
        if !is_layout {
            return Ok(array);
        }
        let (start, mut order) = (self.rest, Dims::new());
        self.expect("{")?;
        let end =
            self.list(&[":", "}"], |it| it.push_number(&mut order, "a dimension's number"))?;
        let mut array = self.blame(start, array.with_layout(&order))?;
        while end == ":" && !self.eat("}") {
            array = self.layout_feature(array)?;
        }
        Ok(array)
    }

    fn layout_feature(&mut self, array: ArrayShape) -> Result<ArrayShape> {
        let start = self.rest;
        if let Some((tag, name)) = UNSUPPORTED_FEATURES.iter().find(|it| start.starts_with(it.0)) {
            return Err(error!(Unsupported, "a layout with {name} (`{tag}`) is not supported"));
        }
        if !self.eat("E") {
            return Err(self.expected("`E(4)` or `}`"));
        }
        self.expect("(")?;
        let bits = self.number("an element size in bits")?;
        self.expect(")")?;
        let array = match bits {
            4 => array.with_packing(),
            _ if bits == 0 || bits == 8 * array.element().size() => Ok(array),
            _ => Err(error!(
                Unsupported,
                "an element size of {bits} bits is not supported for {array}"
            )),
        };
        self.blame(start, array)
    }

    /// Parses items between commas, then one of `ends`, which it returns.
    fn list(
        &mut self,
        ends: &[&'static str],
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<&'static str> {
        let mut first = true;
        loop {
            if let Some(end) = ends.iter().find(|end| self.eat(end)) {
                return Ok(end);
            }
            if !std::mem::take(&mut first) && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{}`", ends.join("` or `"))));
            }
            self.skip_blanks();
            item(self)?;
        }
    }

    fn push_number(&mut self, numbers: &mut Dims, what: &str) -> Result<()> {
        ensure!(numbers.len() < MAX_RANK, InvalidArgument, "the rank is over {MAX_RANK}");
        numbers.push(self.number(what)?);
        Ok(())
    }

    fn number(&mut self, what: &str) -> Result<usize> {
        self.skip_blanks();
        let start = self.rest;
        let digits = self.take_while(|c| c.is_ascii_digit());
        if digits.is_empty() {
            return Err(self.expected(what));
        }
        let overflow = |_| error!(InvalidArgument, "{what} overflows {}", usize::MAX);
        self.blame(start, digits.parse().map_err(overflow))
    }

    /// Skips white space and comments, such as the `/*index=5*/` that XLA prints in long tuples.
    fn skip_blanks(&mut self) {
        loop {
            self.rest = self.rest.trim_start();
            match self.rest.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
                Some((_, rest)) => self.rest = rest,
                None => return,
            }
        }
    }

    fn take_while(&mut self, belongs: fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest.chars().next() {
            Some(found) => error!(InvalidArgument, "expected {what}, found `{found}`"),
            None => error!(InvalidArgument, "expected {what}, found the end"),
        }
    }

    /// Places an error in `result` at `start`.
    fn blame<T>(&mut self, start: &'a str, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.rest = start)
    }
}
