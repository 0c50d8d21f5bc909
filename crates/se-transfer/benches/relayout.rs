//! Times writing a literal into a row-major buffer, on one thread and on all of them.
//!
//! Shapes on the command line replace the built-in ones.

use std::time::Instant;

use se_transfer::{ArrayLiteral, ArrayShape};

const SHAPES: &[&str] = &[
    "f32[4096,4096]{1,0}",
    "f32[4096,4096]{0,1}",
    "f32[4099,4093]{0,1}",
    "u8[8192,8192]{0,1}",
    "f16[4096,8192]{0,1}",
    "f64[4096,2048]{0,1}",
    "c128[2048,2048]{0,1}",
    "f32[255,257,253]{0,1,2}",
    "f32[255,257,253]{1,2,0}",
    "f32[255,257,253]{2,0,1}",
    "f32[5592405,3]{0,1}",
    "f32[3,5592405]{0,1}",
    "u8[22369621,3]{0,1}",
    "u8[3,22369621]{0,1}",
    "u8[4729,4729,3]{2,0,1}",
    "f32[1864135,3,3]{1,2,0}",
    "f32[3,1864135,3]{0,1,2}",
    "f32[8,8,8,8,8,8,8,8]{0,1,2,3,4,5,6,7}",
    "f32[256,256]{0,1}",
    "f32[4,4]{0,1}",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = rayon_core::ThreadPoolBuilder::new().build()?;
    let mut shapes: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    if shapes.is_empty() {
        shapes.extend(SHAPES.iter().map(ToString::to_string));
    }
    println!("{:40} {:>12} {:>4} threads", "median ms", "1 thread", pool.current_num_threads());
    for text in shapes {
        let shape: ArrayShape = text.parse()?;
        let target = shape.to_row_major();
        let mut literal = ArrayLiteral::zeros(shape)?;
        fastrand::Rng::with_seed(1).fill(literal.as_bytes_mut()?);
        let mut buffer = ArrayLiteral::zeros(target.clone())?;
        print!("{text:40}");
        for pool in [None, Some(&pool)] {
            let mut times = Vec::new();
            for _ in 0..7 {
                let start = Instant::now();
                literal.encode(&target, buffer.as_bytes_mut()?, pool)?;
                times.push(start.elapsed());
            }
            times.sort();
            print!(" {:12.4}", times[times.len() / 2].as_secs_f64() * 1e3);
        }
        println!();
    }
    Ok(())
}
