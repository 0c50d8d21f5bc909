//! PTX: its header, entries and variables. Instructions are not checked.

use std::fmt::Write;

use super::{Global, Image, Kernel, Param, Parsed, Refusal, invalid};
use crate::Vendor;
use crate::error::Code;
use crate::lex::{closing, tokens};
use crate::settings::settings;
use crate::vendor::{MAX_THREADS, SM};

/// Starts the comment that holds a host library, in hexadecimal.
const HOST_COMMENT: &str = "// se-sim-host ";

/// The newest PTX that a driver of this version takes.
fn newest_version(driver: i32) -> (i32, i32) {
    match (driver / 1000, driver % 1000 / 10) {
        (12, minor @ 6..) => (8, minor - 1),
        (major, minor) => (major - 4, minor),
    }
}

pub(super) fn read(text: &str) -> Parsed<Image> {
    let bad = |reason: &str| Refusal(Code::INVALID_PTX, format!("ptxas fatal: {reason}"));
    let tokens = tokens(text);
    let &[".version", version, ".target", target, ..] = &tokens[..] else {
        return Err(invalid(
            "the image is not a cubin, a fatbin or PTX with a version and a target",
        ));
    };
    let number = version.split_once('.').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let newest = newest_version(settings().version[Vendor::Cuda as usize]);
    if number.ok_or_else(|| bad("the version is no number"))? > newest {
        let reason = format!("PTX {version} is newer than this driver's {}.{}", newest.0, newest.1);
        return Err(Refusal(Code::PTX_TOO_NEW, reason));
    }
    // Code for a target with a suffix runs on that architecture alone.
    let sm = target.strip_prefix("sm_").unwrap_or_default();
    if !sm.parse().is_ok_and(|sm: u32| sm <= SM) && sm != format!("{SM}a") {
        return Err(bad(&format!("code for {target} cannot be compiled for sm_{SM}")));
    }
    let mut image =
        read_declarations(&tokens).ok_or_else(|| bad("a declaration is cut short or malformed"))?;
    let library = text.lines().find_map(|line| line.strip_prefix(HOST_COMMENT));
    image.host_library = match library {
        Some(library) => Some(hex::decode(library).map_err(invalid)?),
        None => super::twin::build(text, &image)?,
    };
    Ok(image)
}

fn read_declarations(tokens: &[&str]) -> Option<Image> {
    let find =
        |from: usize, marks: &[&str]| (from..tokens.len()).find(|&i| marks.contains(&tokens[i]));
    let mut image = Image::default();
    let mut at = 0;
    while let Some(start) = find(at, &[".entry", ".func", ".global", ".const", "{"]) {
        let is_variable = matches!(tokens[start], ".global" | ".const");
        let open = find(start, if is_variable { &[";"] } else { &[";", "{"] })?;
        at = if tokens[open] == "{" { closing(tokens, open)? } else { open };
        let head = tokens.get(start + 1..open).unwrap_or_default();
        if is_variable {
            image.globals.extend(read_global(head));
        } else if tokens[start] == ".entry" && at > open {
            image.kernels.push(read_entry(head, &tokens[open..at])?);
        }
    }
    Some(image)
}

/// `head` runs from the name to the body.
fn read_entry(head: &[&str], body: &[&str]) -> Option<Kernel> {
    let mut kernel = Kernel::new(head.first()?);
    let list = if head.get(1) == Some(&"(") { &head[2..closing(head, 1)?] } else { &[] };
    let mut end = 0_usize;
    for declaration in list.split(|&token| token == ",").filter(|tokens| !tokens.is_empty()) {
        let variable = Variable::read(declaration)?;
        let offset = end.checked_next_multiple_of(variable.alignment)?;
        end = offset.checked_add(variable.size)?;
        kernel.params.push(Param { offset, size: variable.size, is_pointer: false });
    }
    let shape = |directive: &str| {
        let values = head.iter().skip_while(|&&token| token != directive).skip(1);
        let mut numbers =
            values.filter(|&&token| token != ",").map_while(|token| token.parse().ok()).fuse();
        Some([numbers.next()?, numbers.next().unwrap_or(1), numbers.next().unwrap_or(1)])
    };
    (kernel.block, kernel.cluster) = (shape(".reqntid"), shape(".reqnctapercluster"));
    if let Some(block) = kernel.block.or_else(|| shape(".maxntid")) {
        kernel.limit_threads(block);
    }
    let shared = body.split(|&token| token == ";").filter(|tokens| tokens.contains(&".shared"));
    kernel.shared =
        shared.filter_map(Variable::read).fold(0, |sum, v| sum.saturating_add(v.size as u32));
    Some(kernel)
}

/// `None` for a variable of no known size, or one whose value needs a linker.
fn read_global(declaration: &[&str]) -> Option<Global> {
    let mut parts = declaration.split(|&token| token == "=");
    let variable = Variable::read(parts.next()?)?;
    let mut initial = Vec::new();
    for value in parts.next().unwrap_or_default().concat().split(['{', ',', '}']) {
        let bits = match value.get(..2) {
            _ if value.is_empty() => continue,
            Some("0x" | "0f" | "0F" | "0d" | "0D") => i128::from_str_radix(&value[2..], 16),
            _ => value.parse(),
        };
        initial.extend(&bits.ok()?.to_le_bytes()[..variable.element]);
    }
    Some(Global { name: variable.name.to_owned(), len: variable.size, initial })
}

struct Variable<'a> {
    name: &'a str,
    element: usize,
    size: usize,
    alignment: usize,
}

impl<'a> Variable<'a> {
    /// Reads a declaration such as `.param .align 4 .b8 name[20]`.
    fn read(tokens: &[&'a str]) -> Option<Self> {
        let bits = |token: &&str| {
            token.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok()
        };
        let element = tokens.iter().find_map(bits).filter(|n: &usize| (8..=128).contains(n))? / 8;
        let (name, count) = match tokens {
            [.., name, "[", count, "]"] => (name, count.parse().ok()?),
            [.., "]"] | [] => return None,
            [.., name] => (name, 1),
        };
        // After `.ptr`, an alignment is that of the memory pointed at.
        let mut own = tokens.iter().take_while(|&&token| token != ".ptr");
        let alignment = match own.find(|&&token| token == ".align") {
            Some(_) => own.next()?.parse().ok()?,
            None => element,
        };
        Some(Self { name, element, size: element.checked_mul(count)?, alignment })
    }
}

/// `arch` is such as `90a`.
pub(crate) fn write(arch: &str, kernels: &[Kernel], host_library: &[u8]) -> String {
    let mut text = format!(
        "// Generated by se-sim-driver. No device can run this.\n\n\
         .version 9.0\n.target sm_{arch}\n.address_size 64\n\n{HOST_COMMENT}{}\n",
        hex::encode(host_library)
    );
    for Kernel { name, params, max_threads, cluster, shared, .. } in kernels {
        let declare = |(index, &Param { offset, size, .. })| match size {
            1 | 2 | 4 | 8 if offset % size == 0 => {
                format!("\t.param .u{} {name}_param_{index}", size * 8)
            }
            _ => {
                let alignment = 1 << (offset | size | 16).trailing_zeros();
                format!("\t.param .align {alignment} .b8 {name}_param_{index}[{size}]")
            }
        };
        let list: Vec<_> = params.iter().enumerate().map(declare).collect();
        _ = writeln!(text, "\n.visible .entry {name}(\n{}\n)", list.join(",\n"));
        if *max_threads < MAX_THREADS {
            _ = writeln!(text, ".maxntid {max_threads}, 1, 1");
        }
        if let Some([x, y, z]) = cluster {
            _ = writeln!(text, ".reqnctapercluster {x}, {y}, {z}");
        }
        text += "{\n";
        if *shared > 0 {
            _ = writeln!(text, "\t.shared .align 4 .b8 {name}_shared[{shared}];");
        }
        text += "\ttrap;\n}\n";
    }
    text
}
