//! Bad programs and bad inputs.

use se_compiler::Executable;
use se_core::ErrorKind;
use se_transfer::{ArrayLiteral, ShapedBuffer};

use crate::{module, open, run};

#[track_caller]
fn refuses(text: &str, message: &str) -> ErrorKind {
    let error = Executable::compile(&open("host"), "f.hlo", text).unwrap_err();
    assert!(error.to_string().contains(message), "{error}");
    error.kind()
}

/// The instruction is on line 7.
fn with_operands(instruction: &str) -> String {
    let sum = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }";
    let operands = "x = f32[2,3] parameter(0)\ns = f32[] parameter(1)\ni = s32[] parameter(2)";
    module(sum, &format!("{operands}\n{instruction}"))
}

#[test]
fn a_bad_instruction_is_refused_with_its_place_and_cause() {
    let table = include_str!("refusals.txt").lines().filter(|line| !line.is_empty());
    for pair in Vec::from_iter(table).chunks(2) {
        refuses(&with_operands(pair[0]), &format!("f.hlo:7:{}", pair[1].trim()));
    }
}

#[test]
fn what_is_not_covered_is_unsupported_by_name() {
    for opcode in ["scatter", "sort", "custom-call", "rng-bit-generator", "select-and-scatter"] {
        let message = format!("f.hlo:7:14: `y`: the operation `{opcode}` is not supported");
        let text = with_operands(&format!("y = f32[2,3] {opcode}(x), dimensions={{0}}"));
        assert_eq!(refuses(&text, &message), ErrorKind::Unsupported);
    }
}

#[test]
fn text_that_was_exported_wrongly_says_how_to_export_it() {
    let stablehlo = "module @jit_f attributes {mhlo.num_partitions = 1 : i32} {\n}";
    let elided = with_operands("y = f32[100] constant({...})");
    let optimised = with_operands("y = f32[] fusion(s, s), kind=kLoop, calls=sum");
    for (text, cause) in [
        (stablehlo, "f.hlo:1:1: this is StableHLO"),
        (&elided, "f.hlo:7:14: `y`: its values were left out"),
        (&optimised, "XLA has already optimised this program"),
        ("{ lambda ; a:f32[]. let in (a,) }", "f.hlo:1:1: expected `HloModule`"),
    ] {
        refuses(text, cause);
        refuses(text, r#"keep_unused=True).lower(*args).compiler_ir("hlo").as_hlo_text(True)"#);
    }
}

#[test]
fn a_module_that_is_cut_short_anywhere_is_refused() {
    let text =
        with_operands("y = f32[2] reduce(x, s), dimensions={1}, to_apply=sum, metadata={a=\"é}\"}");
    Executable::compile(&open("host"), "f.hlo", &text).unwrap();
    for (end, _) in text.trim_end().char_indices() {
        refuses(&text[..end], "f.hlo:");
    }
}

#[test]
fn a_byte_order_mark_and_crlf_change_neither_results_nor_places() {
    let resaved = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let results = run(&open("host"), &resaved(module("", "ROOT x = s32[] constant(7)")), &[]);
    assert_eq!(results.unwrap(), [ArrayLiteral::scalar(7)]);
    refuses(&resaved(with_operands("y = f32[] negate(q)")), "f.hlo:7:18: `q` is not defined");
}

/// Each computation calls the one before it `calls` times, and the first calls `first`.
fn chain(depth: usize, calls: usize, first: &str) -> String {
    let level = |level: usize| {
        let callee = if level == 0 { first.into() } else { format!("c{}", level - 1) };
        let call = |at| format!("x{} = f32[] call(x{at}), to_apply={callee}\n", at + 1);
        format!(
            "c{level} {{ x0 = f32[] parameter(0)\n{} }}\n",
            String::from_iter((0..calls).map(call))
        )
    };
    let leaf = "leaf { x = f32[] parameter(0) ROOT y = f32[] negate(x) }\n".to_owned();
    let entry = format!("x = f32[] parameter(0) y = f32[] call(x), to_apply=c{}", depth - 1);
    module(&(leaf + &String::from_iter((0..depth).map(level))), &entry)
}

#[test]
fn recursion_and_excessive_nesting_or_expansion_are_refused() {
    refuses(&chain(3, 1, "c2"), "f.hlo:4:1: computation `c2` is recursive");
    refuses(&chain(10_000, 1, "leaf"), "computations nest more than 64 deep");
    refuses(&chain(60, 2, "leaf"), "inlining would add more than 128 MiB");
    refuses(&with_operands(&format!("y = {} tuple()", "(".repeat(100_000))), "nest");
    let results = run(&open("host"), &chain(63, 1, "leaf"), &[ArrayLiteral::scalar(2f32)]);
    assert_eq!(results.unwrap(), [ArrayLiteral::scalar(-2f32)]);
}

#[test]
fn a_short_program_of_too_many_operations_is_refused() {
    // Each power is hundreds of operations. All of these would take gigabytes.
    let text = chain(17, 2, "leaf").replace("negate(x)", "power(x, x)").replace("f32", "s64");
    refuses(&text, "the program expands to over 4194304 operations");
}

#[test]
fn inputs_of_the_wrong_count_type_shape_or_layout_are_refused_with_both() {
    let executor = open("host");
    let (stream, text) = (executor.stream().unwrap(), module("", "x = f32[2,3] parameter(0)"));
    let executable = Executable::compile(&executor, "f.hlo", &text).unwrap();
    let refusal = |shapes: &[&str]| {
        let zeros = |shape: &&str| ShapedBuffer::zeros(&stream, &shape.parse().unwrap()).unwrap();
        executable.run(&stream, &Vec::from_iter(shapes.iter().map(zeros))).unwrap_err().to_string()
    };
    assert_eq!(refusal(&["f32[2,3]"; 2]), "the program has 1 input, and is given 2");
    for shape in ["s32[2,3]", "f32[3,2]", "f32[2,3]{0,1}", "(f32[2,3])"] {
        assert_eq!(refusal(&[shape]), format!("input 0 must be f32[2,3], and is {shape}"));
    }
    stream.synchronize().unwrap();
}

crate::on_each_device!(names_from_the_text_are_only_names);

fn names_from_the_text_are_only_names(executor: &se_core::Executor) -> anyhow::Result<()> {
    let entry = r##"%for = f32[] parameter(0), metadata={op_name="\"); } #error */"}
        ROOT __global__.-1 = f32[] negate(%for), metadata={op_name="#include <none>"}"##;
    let results = run(executor, &module("", entry), &[ArrayLiteral::scalar(2f32)])?;
    assert_eq!(results, [ArrayLiteral::scalar(-2f32)]);
    Ok(())
}
