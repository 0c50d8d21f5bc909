//! Convolving small NCHW images as NHWC ones. A product cannot span NCHW images, and one image alone
//! would not fill its vectors.

use se_core::Result;
use se_core::dnn::{Conv2d, Images, Layout};

use super::conv::Conv;
use super::sweep::row;
use crate::library::threads::{Threads, steps};
use crate::library::transpose::transpose;
use crate::library::workspace::Workspace;

/// The most numbers in the filter, and in the images that are converted at a time.
const LIMIT: usize = 4 << 20;

pub struct ChannelsLast {
    conv: Conv2d,
    output: Images,
}

fn pixels(images: &Images) -> usize {
    images.size[0] * images.size[1]
}

impl ChannelsLast {
    /// If this way is the faster.
    pub fn new(conv: &Conv2d, output: &Images) -> Option<Self> {
        let lens =
            [conv.filter_dims().iter().product(), (conv.input.len() + output.len()) / output.batch];
        // Converting the filter takes as long as multiplying it with dozens of pixels.
        let pays = pixels(output) <= 32 && output.batch * pixels(output) >= 128 && output.batch > 4;
        (output.layout == Layout::Nchw && pays && lens.iter().all(|&len| len <= LIMIT))
            .then_some(Self { conv: *conv, output: *output })
    }

    /// Has `pass` make `result` from `source` and the filter, all as NHWC, a part of the batch at a
    /// time. It goes from input to output, or `backward`.
    pub fn run(
        &self,
        threads: &Threads,
        backward: bool,
        [source, filter]: [&[f32]; 2],
        result: &mut [f32],
        pass: impl Fn(&Conv, [&[f32]; 2], &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let Self { conv, output } = *self;
        let [from, to] = if backward { [output, conv.input] } else { [conv.input, output] };
        let [from_len, to_len] = [from, to].map(|images| images.len() / images.batch);
        let (filter, at_once) =
            (self.convert_filter(filter)?, output.batch.min(LIMIT / (from_len + to_len)));
        let mut spaces = (Workspace::new(at_once * from_len)?, Workspace::new(at_once * to_len)?);
        for part in steps(0..output.batch, at_once) {
            let convert = |images| Images { layout: Layout::Nhwc, batch: part.len(), ..images };
            let conv = Conv::new(&Conv2d { input: convert(conv.input), ..conv }, &convert(output));
            let (sources, results) =
                (&mut spaces.0[..part.len() * from_len], &mut spaces.1[..part.len() * to_len]);
            transpose_each(
                threads,
                [from.channels, pixels(&from)],
                &source[part.start * from_len..],
                sources,
            )?;
            pass(&conv, [sources, &filter], results)?;
            let result = &mut result[part.start * to_len..part.end * to_len];
            transpose_each(threads, [pixels(&to), to.channels], results, result)?;
        }
        Ok(())
    }

    fn convert_filter(&self, filter: &[f32]) -> Result<Workspace<f32>> {
        let [outputs, inputs, height, width] = self.conv.filter_dims();
        let (mut converted, taps) = (Workspace::new(filter.len())?, height * width);
        let mut turned = Workspace::new(filter.len())?;
        transpose([outputs, inputs * taps], (filter, inputs * taps), (&mut turned, outputs));
        for (index, weights) in converted.chunks_mut(outputs).enumerate() {
            weights.copy_from_slice(row(&turned, outputs, index % inputs * taps + index / inputs));
        }
        Ok(converted)
    }
}

/// Fills `dst` with the transposes of the dense matrices of this shape in `src`.
fn transpose_each(
    threads: &Threads,
    shape: [usize; 2],
    src: &[f32],
    dst: &mut [f32],
) -> Result<()> {
    let (len, total_ns) = (shape[0] * shape[1], 0.2 * dst.len() as f32);
    threads.for_rows(dst, len, total_ns, |indices, dst| {
        for (index, dst) in indices.zip(dst.chunks_mut(len)) {
            transpose(shape, (row(src, len, index), shape[1]), (dst, shape[0]));
        }
        Ok(())
    })
}
