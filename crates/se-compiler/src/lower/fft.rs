//! Fourier transforms, which the FFT library does.

use se_core::fft::{FftKind, FftSpec};
use se_core::library::DataType;
use se_transfer::ElementType;

use super::Site;
use super::value::{Array, storage};
use crate::fault::{Result, refuse, require};
use crate::graph::Op;
use crate::layout::Layout;
use crate::library::Call;
use crate::scalar::Type;

impl<'g> Site<'_, 'g> {
    pub(super) fn fft(&self) -> Result<Array<'g>> {
        use ElementType::{C64, C128, F32, F64};
        let ([x], lengths) = (self.arrays()?, self.attributes.sizes("fft_length")?);
        let (kind, element) = match (self.attributes.text("fft_type")?, x.element) {
            ("FFT", C64 | C128) => (FftKind::Forward, x.element),
            ("IFFT", C64 | C128) => (FftKind::Inverse, x.element),
            ("RFFT", F32) => (FftKind::RealForward, C64),
            ("RFFT", F64) => (FftKind::RealForward, C128),
            ("IRFFT", C64) => (FftKind::RealInverse, F32),
            ("IRFFT", C128) => (FftKind::RealInverse, F64),
            (name, _) => refuse!(InvalidArgument, "there is no transform `{name:.80}` of {x}"),
        };
        require!((1..=3).contains(&lengths.len()), "`fft_length` needs one to three lengths");
        let (mut input, mut output, last) = (lengths.clone(), lengths.clone(), lengths.len() - 1);
        if kind.is_real() && lengths[last] > 0 {
            let halved = if kind.is_inverse() { &mut input } else { &mut output };
            halved[last] = lengths[last] / 2 + 1;
        }
        let dims = x.dims();
        let Some(batch) = dims.strip_suffix(&input[..]) else {
            refuse!(InvalidArgument, "{x} does not end in {input:?}, as `fft_length` needs");
        };
        let dims = [batch, &output].concat();
        if x.layout.len() == 0 {
            return Array::zeros(self.builder, element, &dims);
        }
        if kind != FftKind::RealInverse {
            return transform(x, kind, &lengths, element, &dims);
        }

        // XLA takes any spectrum, and the library only that of a real signal. They agree once the
        // other axes are done, and the frequencies that must be real are made so.
        let mut x =
            x.reshape(&[batch.iter().product(), lengths[..last].iter().product(), input[last]]);
        if last > 0 {
            let turned = x.transpose(&[0, 2, 1]);
            let done =
                transform(&turned, FftKind::Inverse, &lengths[..last], x.element, &turned.dims())?;
            x = done.transpose(&[0, 2, 1]);
        }
        let mut x = x.dense();
        let frequency = self.builder.add(Op::Iota, &[], Type::S64, input[last]);
        let is_real = frequency.eq(0) | (frequency * 2).eq(lengths[last] as i64);
        let rows =
            Layout::row_major(&[1, input[last]]).slice(0, 0, 0, x.layout.len() / input[last]);
        x.parts[1] = x.parts[1].unless(is_real.view(&rows), 0);
        transform(&x, kind, &lengths[last..], element, &dims)
    }
}

/// `element` and `dims` are the result's.
fn transform<'g>(
    x: &Array<'g>,
    kind: FftKind,
    lengths: &[usize],
    element: ElementType,
    dims: &[usize],
) -> Result<Array<'g>> {
    let (ty, parts) = storage(element)?;
    let spec =
        FftSpec::new(kind, if ty == Type::F32 { DataType::F32 } else { DataType::F64 }, lengths);
    let batch = x.layout.len() / spec.input_shape().iter().product::<usize>();
    let (op, len) = (Op::Library(Call::Fft(spec.batch(batch))), dims.iter().product::<usize>());
    Ok(Array::from_memory(element, dims, x.builder().add(op, &[x.to_memory()], ty, parts * len)))
}
