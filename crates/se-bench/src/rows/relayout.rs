//! Uploading a literal to a new row-major buffer, from another layout.

use anyhow::{Context, Result, ensure};
use se_platform::Executor;
use se_platform::transfer::{ArrayLiteral, ArrayShape, Literal, ShapedBuffer, TransferManager};

use crate::device::Device;
use crate::launch::ours;
use crate::measure::{Case, Entrant, OURS, Subject, boxed};
use crate::python;

pub fn cases() -> Vec<Case> {
    let variants = [
        ("ragged", ("f32[4099,4093]{0,1}", 1)),
        ("256", ("f32[256,256]{0,1}", 1)),
        ("u8", ("u8[4096,8192]{0,1}", 1)),
        ("f16", ("f16[4096,4096]{0,1}", 1)),
        ("f64", ("f64[2048,2048]{0,1}", 1)),
        ("3d-odd", ("f32[255,257,253]{0,1,2}", 1)),
        ("3d-odd-rotated", ("f32[255,257,253]{1,2,0}", 1)),
        ("3d-odd-rows", ("f32[255,257,253]{2,0,1}", 1)),
        ("8d", ("f32[8,8,8,8,8,8,8,4]{0,1,2,3,4,5,6,7}", 1)),
        ("to-pixels", ("u8[5592405,3]{0,1}", 1)),
        ("to-planes", ("f32[3,2796203]{0,1}", 1)),
        ("rgb-image", ("u8[2365,2365,3]{2,0,1}", 1)),
        ("3x3-matrices", ("f32[932067,3,3]{1,2,0}", 1)),
        ("1000-leaves", ("f32[8,8]{0,1}", 1000)),
    ];
    super::row("relayout", 5.0, entrants, ("f32[4096,4096]{0,1}", 1), &variants)
}

/// More than one array makes a tuple.
fn entrants((shape, arrays): (&str, usize)) -> Vec<Entrant> {
    let shape: ArrayShape = shape.parse().expect("the shapes above are valid");
    let list = |numbers: &[usize]| numbers.iter().map(|n| format!("{n} ")).collect::<String>();
    let arguments =
        [&[shape.element().size()], shape.dims(), shape.minor_to_major(), &[arrays]].map(list);
    let numpy = python::peer(
        Device::Host,
        include_str!("relayout.py"),
        &arguments.each_ref().map(|it| it.trim()),
    );
    let se = || {
        let executor = ours::executor()?;
        boxed(Ours {
            literal: patterned(&shape, arrays, 0)?,
            manager: TransferManager::of(&executor)?,
            executor,
            result: None,
        })
    };
    vec![(OURS, se()), ("numpy", numpy)]
}

/// An array, or a tuple of several, whose bytes follow no short period and depend on `seed`.
pub(super) fn patterned(shape: &ArrayShape, arrays: usize, seed: usize) -> Result<Literal> {
    let array = |index: usize| {
        let mut array = ArrayLiteral::zeros(shape.clone())?;
        for (byte, at) in array.as_bytes_mut()?.iter_mut().zip(seed * arrays + index..) {
            *byte = (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
        }
        anyhow::Ok(Literal::from(array))
    };
    if arrays == 1 {
        array(0)
    } else {
        Ok(Literal::tuple((0..arrays).map(array).collect::<Result<Vec<_>>>()?)?)
    }
}

struct Ours {
    executor: Executor,
    manager: TransferManager,
    literal: Literal,
    result: Option<ShapedBuffer>,
}

impl Subject for Ours {
    fn run(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            self.result = None;
            self.result = Some(self.manager.upload_blocking(&self.executor, &self.literal)?);
        }
        Ok(())
    }

    fn check(&mut self, _: usize) -> Result<()> {
        let result = self.result.as_ref().context("nothing was uploaded")?;
        for (source, view) in self.literal.arrays().zip(result.arrays()) {
            let (shape, bytes) = (source.shape(), self.executor.download(view)?);
            let (size, strides) = (shape.element().size(), shape.strides());
            for (index, element) in bytes.chunks(size).enumerate() {
                let axes = shape.dims().iter().zip(strides.as_ref()).rev();
                let (_, from) = axes.fold((index, 0), |(rest, from), (dim, stride)| {
                    (rest / dim, from + rest % dim * stride)
                });
                ensure!(
                    *element == source.as_bytes()[from * size..][..size],
                    "element {index} is wrong"
                );
            }
        }
        Ok(())
    }
}
