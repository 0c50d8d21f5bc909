//! The grammar of modules, computations and instructions.

use rustc_hash::FxHashMap;
use se_core::error;

use super::cursor::Cursor;
use super::{Attributes, Computation, Instruction, Module};
use crate::EXPORT;
use crate::fault::{Fault, Result};

/// Tables of source locations that may follow the header.
const TABLES: [&str; 4] = ["FileNames", "FunctionNames", "FileLocations", "StackFrames"];

fn invalid(at: &str, message: std::fmt::Arguments<'_>) -> Fault {
    Fault::from(error!(InvalidArgument, "{message}")).at(at)
}

/// Parses a module, and checks that its calls can be inlined.
pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut cursor = Cursor(text);
    header(&mut cursor)?;
    let (mut computations, mut by_name, mut entry) = (Vec::new(), FxHashMap::default(), None);
    while computations.is_empty() || !cursor.peek().is_empty() {
        let is_entry = cursor.keyword("ENTRY");
        let computation = computation(&mut cursor)?;
        let name = computation.name;
        if by_name.insert(name, computations.len()).is_some() {
            return Err(invalid(name, format_args!("computation `{name:.80}` is defined twice")));
        }
        if is_entry && entry.replace(computations.len()).is_some() {
            return Err(invalid(name, format_args!("there is already an ENTRY computation")));
        }
        computations.push(computation);
    }
    // XLA would take the last computation, but so it would in a file that was cut short.
    let entry = entry.ok_or_else(|| cursor.expected("an ENTRY computation"))?;
    let mut module = Module { computations, by_name, entry };
    super::calls::check(&mut module, text.len())?;
    Ok(module)
}

fn header(cursor: &mut Cursor<'_>) -> Result<()> {
    if !cursor.keyword("HloModule") {
        let rest = cursor.peek();
        return Err(if ["module", "#loc", "func.func"].iter().any(|it| rest.starts_with(it)) {
            invalid(rest, format_args!("this is StableHLO, not HLO; export it with {EXPORT}"))
        } else {
            invalid(rest, format_args!("expected `HloModule`; export the program with {EXPORT}"))
        });
    }
    cursor.name("the module's name")?;
    Attributes::parse(cursor)?;
    while TABLES.iter().any(|table| cursor.keyword(table)) {
        while cursor.peek().starts_with(|c: char| c.is_ascii_digit()) {
            cursor.size()?;
            cursor.balanced(false)?;
        }
    }
    Ok(())
}

fn computation<'a>(cursor: &mut Cursor<'a>) -> Result<Computation<'a>> {
    let name = cursor.name("a computation")?;
    if cursor.peek().starts_with('(') {
        // The signature repeats what the instructions say.
        cursor.balanced(true)?;
        cursor.expect("->")?;
        cursor.shape()?;
    }
    cursor.expect("{")?;
    let (mut instructions, mut places) = (Vec::new(), FxHashMap::default());
    let (mut root, mut numbered) = (None, Vec::new());
    while instructions.is_empty() || !cursor.eat("}") {
        let (is_root, place) = (cursor.keyword("ROOT"), instructions.len());
        let instruction = instruction(cursor, &places)?;
        let name = instruction.name;
        if places.insert(name, place).is_some() {
            return Err(invalid(name, format_args!("`{name:.80}` is defined twice")));
        }
        if is_root && root.replace(place).is_some() {
            return Err(invalid(name, format_args!("there is already a ROOT")));
        }
        if instruction.opcode == "parameter" {
            let mut number = Cursor(instruction.payload);
            numbered.push((number.size()?, place));
            number.end()?;
        }
        instructions.push(instruction);
    }
    Attributes::parse(cursor)?;

    numbered.sort_unstable();
    for (expected, &(number, place)) in numbered.iter().enumerate() {
        if number != expected {
            let message = format_args!("expected parameter {expected}, found number {number}");
            return Err(invalid(instructions[place].payload, message));
        }
    }
    let parameters = numbered.into_iter().map(|(_, place)| place).collect();
    Ok(Computation {
        name,
        root: root.unwrap_or(instructions.len() - 1),
        instructions,
        parameters,
        copies: 0,
    })
}

fn instruction<'a>(
    cursor: &mut Cursor<'a>,
    places: &FxHashMap<&str, usize>,
) -> Result<Instruction<'a>> {
    let start = cursor.peek();
    let name = cursor.name("an instruction")?;
    cursor.expect("=")?;
    let shape = cursor.shape()?;
    let opcode = cursor.name("an operation")?;
    if !cursor.peek().starts_with('(') {
        return Err(cursor.expected("`(`"));
    }
    let (mut payload, mut operands) = ("", Vec::new());
    if matches!(opcode, "constant" | "parameter") {
        let group = cursor.balanced(true)?;
        payload = &group[1..group.len() - 1];
    } else {
        cursor.expect("(")?;
        operands = cursor.list(")", |cursor| operand(cursor, places))?;
    }
    let weight = start.len() - cursor.0.len();
    let attributes = Attributes::parse(cursor)?;
    let weight = weight + attributes.text_len();
    let (operands, nodes) = (operands.into(), 0.into());
    Ok(Instruction { name, shape, opcode, operands, payload, attributes, weight, nodes })
}

fn operand(cursor: &mut Cursor<'_>, places: &FxHashMap<&str, usize>) -> Result<usize> {
    // XLA's longer format repeats the operand's shape.
    let mut ahead = *cursor;
    ahead.take(|byte| byte.is_ascii_alphanumeric());
    if ahead.0.starts_with(['[', '(']) {
        cursor.shape()?;
    }
    let name = cursor.name("an operand")?;
    let undefined = || invalid(name, format_args!("`{name:.80}` is not defined before this use"));
    places.get(name).copied().ok_or_else(undefined)
}
