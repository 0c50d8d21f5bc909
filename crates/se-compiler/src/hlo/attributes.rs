//! An instruction's attributes, which are parsed when its operation asks for them.

use std::cell::Cell;

use se_core::error;

use super::cursor::Cursor;
use crate::fault::{Fault, Result, refuse, require};

/// Those that cannot change a result on one device, or that only permit less precision.
const IGNORED: [&str; 14] = [
    "algorithm",
    "backend_config",
    "control-predecessors",
    "frontend_attributes",
    "indices_are_sorted",
    "infeed_config",
    "is_composite",
    "metadata",
    "operand_precision",
    "origin",
    "outfeed_config",
    "result_accuracy",
    "sharding",
    "statistics",
];

pub struct Attributes<'a>(Vec<Attribute<'a>>);

struct Attribute<'a> {
    key: &'a str,
    value: &'a str,
    is_read: Cell<bool>,
}

/// One dimension of the window of a `convolution` or `reduce-window`.
#[derive(Clone, Copy, PartialEq)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub padding: [i64; 2],
    pub base_dilation: usize,
    pub dilation: usize,
    pub reversed: bool,
}

impl Window {
    /// The window that leaves a dimension as it is.
    pub const UNIT: Self = Self {
        size: 1,
        stride: 1,
        padding: [0; 2],
        base_dilation: 1,
        dilation: 1,
        reversed: false,
    };
}

impl<'a> Attributes<'a> {
    pub(super) fn parse(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut list = Vec::new();
        while cursor.eat(",") {
            let key = cursor.name("an attribute")?;
            cursor.expect("=")?;
            let value = cursor.balanced(false)?;
            if !IGNORED.contains(&key) {
                list.push(Attribute { key, value, is_read: Cell::new(false) });
            }
        }
        Ok(Self(list))
    }

    pub(super) fn text_len(&self) -> usize {
        self.0.iter().map(|it| it.key.len() + it.value.len()).sum()
    }

    /// Refuses an attribute that nothing asked for, since it might have changed the result.
    pub fn check_all_read(&self) -> Result<()> {
        let Some(Attribute { key, .. }) = self.0.iter().find(|it| !it.is_read.get()) else {
            return Ok(());
        };
        let error = error!(Unsupported, "the attribute `{key:.80}` is not supported here");
        Err(Fault::from(error).at(key))
    }

    pub fn optional(&self, key: &str) -> Option<&'a str> {
        let attribute = self.0.iter().find(|it| it.key == key)?;
        attribute.is_read.set(true);
        Some(attribute.value)
    }

    pub fn text(&self, key: &str) -> Result<&'a str> {
        let Some(value) = self.optional(key) else {
            refuse!(InvalidArgument, "the attribute `{key}` is missing");
        };
        Ok(value)
    }

    fn read<T>(&self, key: &str, parse: impl FnOnce(&mut Cursor<'a>) -> Result<T>) -> Result<T> {
        let mut cursor = Cursor(self.text(key)?);
        let value = parse(&mut cursor)?;
        cursor.end().map(|()| value)
    }

    /// Items in braces. An absent attribute has none.
    fn list<T>(&self, key: &str, item: fn(&mut Cursor<'a>) -> Result<T>) -> Result<Vec<T>> {
        if self.optional(key).is_none() {
            return Ok(Vec::new());
        }
        self.read(key, |cursor| cursor.expect("{").and_then(|()| cursor.list("}", item)))
    }

    pub fn size(&self, key: &str) -> Result<usize> {
        self.read(key, Cursor::size)
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        self.optional(key).map_or(Ok(default), |_| self.size(key))
    }

    pub fn sizes(&self, key: &str) -> Result<Vec<usize>> {
        self.list(key, Cursor::size)
    }

    pub fn shape(&self, key: &str) -> Result<se_transfer::Shape> {
        self.read(key, Cursor::shape)
    }

    pub fn callee(&self, key: &str) -> Result<&'a str> {
        self.read(key, |cursor| cursor.name("a computation's name"))
    }

    /// A `conditional`'s branches. If it has a predicate, the one for true is first.
    pub fn branches(&self) -> Result<Vec<&'a str>> {
        if self.optional("true_computation").is_some() {
            return Ok(vec![self.callee("true_computation")?, self.callee("false_computation")?]);
        }
        self.list("branch_computations", |cursor| cursor.name("a computation's name"))
    }

    /// Start, limit and step: `{[0:4], [1:9:2]}`.
    pub fn slices(&self) -> Result<Vec<[usize; 3]>> {
        self.list("slice", |cursor| {
            let start = cursor.expect("[").and_then(|()| cursor.size())?;
            let limit = cursor.expect(":").and_then(|()| cursor.size())?;
            let step = if cursor.eat(":") { cursor.size()? } else { 1 };
            cursor.expect("]").map(|()| [start, limit, step])
        })
    }

    /// Low, high and interior, as windows of one element: `1_2x0_0_1`.
    pub fn padding(&self) -> Result<Vec<Window>> {
        if self.optional("padding").is_none() {
            return Ok(Vec::new());
        }
        self.read("padding", |cursor| {
            crossed(cursor, |cursor| {
                let padding = pair(cursor)?;
                let interior = if cursor.eat("_") { cursor.size()? } else { 0 };
                Ok(Window { padding, base_dilation: interior + 1, ..Window::UNIT })
            })
        })
    }

    /// `{size=3x3 stride=2x2 pad=1_1x1_1}`, for `rank` dimensions.
    pub fn window(&self, rank: usize) -> Result<Vec<Window>> {
        let mut window = vec![Window::UNIT; rank];
        if rank == 0 && self.optional("window").is_none() {
            return Ok(window);
        }
        self.read("window", |cursor| {
            cursor.expect("{")?;
            while !cursor.eat("}") {
                let (start, mut dims) = (*cursor, window.iter_mut());
                let field = cursor.name("a window's field")?;
                cursor.expect("=")?;
                let given = crossed(cursor, |cursor| {
                    let mut extra = Window::UNIT;
                    let dim = dims.next().unwrap_or(&mut extra);
                    match field {
                        "size" => dim.size = cursor.size()?,
                        "stride" => dim.stride = cursor.size()?,
                        "pad" => dim.padding = pair(cursor)?,
                        "lhs_dilate" => dim.base_dilation = cursor.size()?,
                        "rhs_dilate" => dim.dilation = cursor.size()?,
                        "rhs_reversal" => dim.reversed = cursor.size()? != 0,
                        _ => return Err(start.expected("a window's field")),
                    }
                    Ok(())
                })?
                .len();
                require!(given == rank, "the window's `{field}` has {given} parts, not {rank}");
            }
            Ok(())
        })?;
        let positive =
            |it: &Window| ![it.size, it.stride, it.base_dilation, it.dilation].contains(&0);
        require!(
            window.iter().all(positive),
            "a window's sizes, strides and dilations cannot be 0"
        );
        Ok(window)
    }
}

/// One or more items with `x` between them.
fn crossed<'a, T>(
    cursor: &mut Cursor<'a>,
    mut item: impl FnMut(&mut Cursor<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = vec![item(cursor)?];
    while cursor.eat("x") {
        items.push(item(cursor)?);
    }
    Ok(items)
}

fn pair(cursor: &mut Cursor<'_>) -> Result<[i64; 2]> {
    Ok([cursor.integer()?, cursor.expect("_").and_then(|()| cursor.integer())?])
}
