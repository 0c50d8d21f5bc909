//! The functions that the host computes by its own approximations.

use se_transfer::ArrayLiteral;

use crate::{module, open, run};

#[test]
fn functions_of_f32_are_within_eight_units_in_the_last_place() {
    let spaced = (0..=u32::MAX).step_by(65_521).map(f32::from_bits).filter(|x| x.is_normal());
    let xs = Vec::from_iter(spaced.chain((-9000..9000).map(|i| i as f32 / 101.0)));
    let shape = format!("f32[{}]", xs.len());
    let functions = [
        ("exponential", f64::exp as fn(f64) -> f64),
        ("exponential-minus-one", f64::exp_m1),
        ("log", f64::ln),
        ("log-plus-one", f64::ln_1p),
        ("tanh", f64::tanh),
        ("erf", libm::erf),
    ];
    for (opcode, exact) in functions {
        let text = module("", &format!("x = {shape} parameter(0) ROOT y = {shape} {opcode}(x)"));
        let input = ArrayLiteral::from_slice(&[xs.len()], &xs).unwrap();
        let ys = run(&open("host"), &text, &[input]).unwrap()[0].to_vec::<f32>().unwrap();
        for (&x, y) in xs.iter().zip(ys) {
            let exact = exact(x.into()) as f32;
            let is_close = y.to_bits().abs_diff(exact.to_bits()) <= 8;
            let is_flushed = y.abs().max(exact.abs()) < f32::MIN_POSITIVE;
            assert!(
                is_close || is_flushed || y.is_nan() && exact.is_nan(),
                "{opcode}({x:e}) is {y:e}, not {exact:e}"
            );
        }
    }
}
