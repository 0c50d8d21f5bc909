//! Cases with their right values, from the text files beside this one.

use anyhow::{Result, ensure};
use se_core::Executor;
use se_core::library::Library;
use se_transfer::{ArrayLiteral, ArrayShape, ElementType};

use crate::{module, root, run};

crate::on_each_device!(elementwise, movement, reductions, products, control_flow);

/// Long enough for a round of several vectors, a round of one, and scalars.
const LEN: usize = 23;

/// The bytes of these values. A complex number is given as its two parts.
fn encode(element: ElementType, values: &str) -> Result<Vec<u8>> {
    let element = if element == ElementType::C64 { ElementType::F32 } else { element };
    let mut bytes = Vec::new();
    for value in values.split_whitespace().filter(|&word| word != "|") {
        bytes.extend(ArrayLiteral::parse_scalar(&format!("{element}={value}"))?.as_bytes());
    }
    Ok(bytes)
}

/// Floats must have the same sign and nearly the same size, or both be NaN.
fn check(case: &str, actual: &ArrayLiteral, expected: &[u8]) -> Result<()> {
    let (element, bytes) = (actual.shape().element(), actual.as_bytes());
    let floats = |bytes: &[u8]| -> Option<Vec<f64>> {
        let convert = |bytes: &[u8]| match element {
            ElementType::F64 => Some(f64::from_ne_bytes(bytes.try_into().ok()?)),
            ElementType::F32 | ElementType::C64 => {
                Some(f32::from_ne_bytes(bytes.try_into().ok()?).into())
            }
            ElementType::F16 => {
                Some(se_transfer::f16::from_ne_bytes(bytes.try_into().ok()?).into())
            }
            ElementType::BF16 => {
                Some(se_transfer::bf16::from_ne_bytes(bytes.try_into().ok()?).into())
            }
            _ => None,
        };
        bytes
            .chunks(if element == ElementType::C64 { 4 } else { element.size() })
            .map(convert)
            .collect()
    };
    ensure!(bytes.len() == expected.len(), "{case}\nhas the wrong number of values");
    let Some((actual, expected)) = floats(bytes).zip(floats(expected)) else {
        ensure!(bytes == expected, "{case}\ngives the bytes {bytes:?}");
        return Ok(());
    };
    let is_rough = case.contains('~');
    let agree = |(a, b): (&f64, &f64)| {
        a.to_bits() == b.to_bits()
            || a.is_nan() && b.is_nan()
            || is_rough && (a - b).abs() <= 2e-6 * b.abs().clamp(1.0, f64::MAX)
    };
    ensure!(actual.iter().zip(&expected).all(agree), "{case}\ngives {actual:?}");
    Ok(())
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("//"))
}

fn elementwise(executor: &Executor) -> Result<()> {
    let (mut entry, mut inputs, mut cases) = (String::new(), Vec::new(), Vec::new());
    for case in lines(include_str!("elementwise.txt")) {
        let columns = case.replace("~>", ";").replace("=>", ";");
        let mut columns = columns.split(';').map(str::trim);
        let operation = columns.next().unwrap();
        let (opcode, attributes) =
            operation.split_at(operation.find(',').unwrap_or(operation.len()));
        let arrays = columns.map(|column| {
            let (element, values) = column.split_once(' ').unwrap();
            let shape = ArrayShape::new(element.parse()?, &[LEN])?;
            let bytes =
                encode(shape.element(), values)?.into_iter().cycle().take(shape.host_size());
            Ok(ArrayLiteral::from_bytes(shape, &Vec::from_iter(bytes))?)
        });
        let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (expected, mut operands) = (arrays.pop().unwrap(), Vec::new());
        for array in arrays {
            entry += &format!("p{0} = {1} parameter({0})\n", inputs.len(), array.shape());
            operands.push(format!("p{}", inputs.len()));
            inputs.push(array);
        }
        let (name, shape) = (format!("r{}", cases.len()), expected.shape().to_string());
        entry += &format!("{name} = {shape} {opcode}({}){attributes}\n", operands.join(", "));
        cases.push((name, shape, case, expected));
    }
    entry += &root(cases.iter().map(|case| (&*case.0, &*case.1)));
    let results = run(executor, &module("", &entry), &inputs)?;
    let checks = cases
        .iter()
        .zip(results)
        .map(|((.., case, expected), it)| check(case, &it, expected.as_bytes()));
    report(checks)
}

fn report(checks: impl Iterator<Item = Result<()>>) -> Result<()> {
    let failures = Vec::from_iter(checks.filter_map(|check| Some(check.err()?.to_string())));
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// `text` is computations, `---`, and the entry's instructions. One that is followed by `=>` and
/// values must give just those, and with `~>` nearly those.
fn instructions(executor: &Executor, text: &str) -> Result<()> {
    let (computations, body) = text.split_once("---").unwrap();
    let (mut entry, mut cases) = (String::new(), Vec::new());
    for line in lines(&body.replace("\n    ", " ")) {
        let (instruction, values) = line.split_once(" => ").or(line.split_once(" ~> ")).unzip();
        entry += &format!("{}\n", instruction.unwrap_or(line));
        if let (Some(values), [name, _, shape, ..]) = (values, &Vec::from_iter(line.split(' '))[..])
        {
            let expected = encode(shape.parse::<ArrayShape>()?.element(), values)?;
            cases.push((name.to_string(), shape.to_string(), line.to_owned(), expected));
        }
    }
    entry += &root(cases.iter().map(|case| (&*case.0, &*case.1)));
    let results = run(executor, &module(computations, &entry), &[])?;
    report(cases.iter().zip(results).map(|((.., case, expected), it)| check(case, &it, expected)))
}

fn movement(executor: &Executor) -> Result<()> {
    instructions(executor, include_str!("movement.txt"))
}

fn reductions(executor: &Executor) -> Result<()> {
    instructions(executor, include_str!("reductions.txt"))
}

fn products(executor: &Executor) -> Result<()> {
    executor.provider(Library::Blas)?;
    instructions(executor, include_str!("products.txt"))?;
    instructions(executor, include_str!("transforms.txt"))
}

fn control_flow(executor: &Executor) -> Result<()> {
    instructions(executor, include_str!("control_flow.txt"))
}
