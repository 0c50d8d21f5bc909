//! Convolution, pooling, softmax and layer norm.

use se_platform::Result;
use se_platform::dnn::{
    Activation, Conv2d, Images, LayerNorm, Layout, Pass, Pool2d, Pooling, Window,
};
use se_platform::library::DataType::F32;
use serde_json::{Value, json};

use super::{Device, Expected, FLOOR, Operation, number, row};
use crate::measure::Case;

pub fn cases(device: Device) -> Vec<Case> {
    let (nhwc, nchw) = (Images::nhwc, Images::nchw);
    let same = |side: usize| Window::new([side; 2]).padding([side / 2; 2]);
    let usual = Conv2d::new(nhwc(32, 32, 32, 32), 64, same(3));
    let convs = [
        ("nchw", Conv2d::new(nchw(32, 32, 32, 32), 64, same(3))),
        ("tiny", Conv2d::new(nhwc(1, 8, 8, 4), 8, same(3))),
        ("stem", Conv2d::new(nhwc(2, 224, 224, 3), 64, same(7).stride([2, 2]))),
        ("stem-nchw", Conv2d::new(nchw(2, 3, 224, 224), 32, same(3).stride([2, 2]))),
        ("4x4-nchw", Conv2d::new(nchw(64, 128, 4, 4), 128, same(3))),
        ("1-d", Conv2d::new(nhwc(4, 1, 4000, 64), 64, Window::new([1, 5]))),
        ("one-channel", Conv2d::new(nhwc(64, 28, 28, 1), 8, same(5))),
        ("deep", Conv2d::new(nhwc(1, 7, 7, 512), 512, same(3))),
        ("deep-nchw", Conv2d::new(nchw(8, 256, 14, 14), 256, same(3))),
        ("1x1", Conv2d::new(nhwc(8, 28, 28, 128), 256, same(1))),
        ("dilated", Conv2d::new(nhwc(2, 65, 65, 48), 40, same(3).dilation([2, 2]))),
        ("groups", Conv2d::new(nhwc(8, 28, 28, 128), 128, same(3)).groups(16)),
        ("depthwise", Conv2d::new(nhwc(8, 56, 56, 96), 96, same(3)).groups(96)),
        ("depthwise-nchw", Conv2d::new(nchw(8, 96, 28, 28), 96, same(3)).groups(96)),
    ];
    let passes = |pass| (pass, usual, convs.map(|(name, conv)| (name, (pass, conv))));
    let conv_rows = [
        ("conv", 1.3, passes(Pass::Forward)),
        ("conv-dx", FLOOR, passes(Pass::InputGradient)),
        ("conv-dfilter", FLOOR, passes(Pass::FilterGradient)),
    ];
    let conv_rows = conv_rows.map(|(name, target, (pass, usual, variants))| {
        row((device, name, target), |_, case| conv(case), (pass, usual), &variants)
    });

    let (max, average) = (
        |input, window| Pool2d::new(Pooling::Max, input, window),
        |input, window| Pool2d::new(Pooling::AverageWithPadding, input, window),
    );
    let (overlapping, halving) = (same(3).stride([2, 2]), Window::new([2, 2]).stride([2, 2]));
    let pools = [
        ("nchw", max(nchw(8, 64, 56, 56), overlapping)),
        ("tiny", max(nhwc(1, 8, 8, 4), halving)),
        ("rgb", max(nhwc(4, 224, 224, 3), halving)),
        ("average", average(nhwc(8, 56, 56, 64), overlapping)),
        ("average-nchw", average(nchw(32, 16, 24, 24), halving)),
        ("global", average(nhwc(32, 7, 7, 512), Window::new([7, 7]))),
        ("global-nchw", average(nchw(32, 512, 7, 7), Window::new([7, 7]))),
    ];
    let pool_rows = [("pool", false), ("pool-dx", true)].map(|(name, gradient)| {
        let usual = (gradient, max(nhwc(8, 56, 56, 64), overlapping));
        row(
            (device, name, FLOOR),
            |_, case| pool(case),
            usual,
            &pools.map(|(name, pool)| (name, (gradient, pool))),
        )
    });

    let shapes = [("tiny", [4, 64]), ("short-rows", [50_000, 10]), ("long-rows", [8, 50_257])];
    let norm_rows = [
        row((device, "softmax", FLOOR), |_, shape| Ok(softmax(shape)), [2048, 1024], &shapes),
        row((device, "layer-norm", FLOOR), |_, shape| Ok(layer_norm(shape)), [2048, 768], &shapes),
    ];
    conv_rows.into_iter().chain(pool_rows).chain(norm_rows).flatten().collect()
}

fn elements(element: impl Fn(usize) -> f64 + 'static) -> Expected {
    Expected::Elements(Box::new(move |at| element(at).into()))
}

fn window_options(images: &Images, Window { size, stride, padding, dilation }: Window) -> Value {
    json!({ "nhwc": images.layout == Layout::Nhwc, "size": size, "stride": stride, "padding": padding, "dilation": dilation })
}

/// The index in row-major `dims` of these coordinates, or the reverse.
fn ravel(dims: [usize; 4], coordinates: [usize; 4]) -> usize {
    (0..4).fold(0, |index, axis| index * dims[axis] + coordinates[axis])
}

fn unravel(dims: [usize; 4], index: usize) -> [usize; 4] {
    [0, 1, 2, 3].map(|axis| index / dims[axis + 1..].iter().product::<usize>() % dims[axis])
}

/// The index of an image, channel, row and column.
fn place(images: &Images, [image, channel, row, column]: [usize; 4]) -> usize {
    let nhwc = images.layout == Layout::Nhwc;
    ravel(
        images.dims(),
        if nhwc { [image, row, column, channel] } else { [image, channel, row, column] },
    )
}

fn coordinates(images: &Images, index: usize) -> [usize; 4] {
    let [a, b, c, d] = unravel(images.dims(), index);
    if images.layout == Layout::Nhwc { [a, d, b, c] } else { [a, b, c, d] }
}

/// Each position of a window, tap there and pixel under it that is inside the image.
fn taps(input: Images, window: Window, output: Images) -> impl Iterator<Item = [[usize; 2]; 3]> {
    let dims = [output.size[0], output.size[1], window.size[0], window.size[1]];
    (0..dims.iter().product()).filter_map(move |index| {
        let at = unravel(dims, index);
        let pixel = |axis: usize| {
            let padded = at[axis] * window.stride[axis] + at[axis + 2] * window.dilation[axis];
            padded.checked_sub(window.padding[axis][0]).filter(|&pixel| pixel < input.size[axis])
        };
        Some([[at[0], at[1]], [at[2], at[3]], [pixel(0)?, pixel(1)?]])
    })
}

/// Its operands are the input, the filter and the output, with the one that is computed moved last.
fn conv((pass, conv): (Pass, Conv2d)) -> Result<Operation> {
    let (output, Conv2d { input, filters, window, groups, .. }) = (conv.output()?, conv);
    let (inputs, outputs, nhwc) =
        (input.channels / groups, filters / groups, input.layout == Layout::Nhwc);
    let order = match pass {
        Pass::Forward => [0, 1, 2],
        Pass::InputGradient => [1, 2, 0],
        Pass::FilterGradient => [0, 2, 1],
    };
    let dims = [input.dims(), conv.filter_dims(), output.dims()];
    let taps = Vec::from_iter(taps(input, window, output));
    let expected = elements(move |at| {
        // Only terms of these images, channels and filters can be the element's.
        let one = |index: usize| index..index + 1;
        let group = |index: usize, len: usize| index * len..(index + 1) * len;
        let (images, channels, filters) =
            match (pass, coordinates(&output, at), coordinates(&input, at), unravel(dims[1], at)) {
                (Pass::Forward, [image, filter, ..], ..) => (one(image), 0..inputs, one(filter)),
                (Pass::InputGradient, _, [image, channel, ..], _) => {
                    (one(image), one(channel % inputs), group(channel / inputs, outputs))
                }
                (.., [_, _, channel, filter]) if nhwc => {
                    (0..input.batch, one(channel), one(filter))
                }
                (.., [filter, channel, ..]) => (0..input.batch, one(channel), one(filter)),
            };
        let mut sum = 0.0;
        for (image, filter) in
            images.flat_map(|image| filters.clone().map(move |filter| (image, filter)))
        {
            for (channel, &[position, tap, pixel]) in
                channels.clone().flat_map(|channel| taps.iter().map(move |tap| (channel, tap)))
            {
                let places = [
                    place(&input, [image, filter / outputs * inputs + channel, pixel[0], pixel[1]]),
                    ravel(
                        dims[1],
                        if nhwc {
                            [tap[0], tap[1], channel, filter]
                        } else {
                            [filter, channel, tap[0], tap[1]]
                        },
                    ),
                    place(&output, [image, filter, position[0], position[1]]),
                ];
                if places[order[2]] == at {
                    sum += number(0, places[order[0]]) * number(1, places[order[1]]);
                }
            }
        }
        sum
    });
    Ok(Operation {
        peer: (
            "conv",
            json!({ "window": window_options(&input, window), "groups": groups, "result": order[2] }),
        ),
        operands: order.map(|index| (F32, dims[index].into())).into(),
        call: Box::new(move |stream, x, y| {
            let (a, b, y) = (x[0].bytes().cast()?, x[1].bytes().cast()?, y.bytes().cast()?);
            match pass {
                Pass::Forward => stream.conv2d(&conv, a, b, None, Activation::None, y),
                Pass::InputGradient => stream.conv2d_input_gradient(&conv, a, b, y),
                Pass::FilterGradient => stream.conv2d_filter_gradient(&conv, a, b, y),
            }
        }),
        expected,
    })
}

fn pool((gradient, pool): (bool, Pool2d)) -> Result<Operation> {
    let (output, Pool2d { pooling, input, window }) = (pool.output()?, pool);
    let taps = Vec::from_iter(taps(input, window, output));
    let expected = elements(move |at| {
        let [image, channel, ..] = coordinates(if gradient { &input } else { &output }, at);
        let mut sum = 0.0;
        for taps in taps.chunk_by(|a, b| a[0] == b[0]) {
            let to = place(&output, [image, channel, taps[0][0][0], taps[0][0][1]]);
            let mut sources = Vec::from_iter(
                taps.iter()
                    .map(|&[.., [row, column]]| place(&input, [image, channel, row, column])),
            );
            let mut share = 1.0 / (window.size[0] * window.size[1]) as f64;
            if pooling == Pooling::Max {
                sources.sort_by(|&a, &b| number(0, b).total_cmp(&number(0, a)));
                (sources, share) = (vec![sources[0]], 1.0);
            }
            for from in sources.into_iter().filter(|&from| at == if gradient { from } else { to }) {
                sum += share * if gradient { number(1, to) } else { number(0, from) };
            }
        }
        sum
    });
    let shapes = [input, output].into_iter().chain(gradient.then_some(input));
    Ok(Operation {
        peer: (
            "pool",
            json!({ "window": window_options(&input, window), "maximum": pooling == Pooling::Max }),
        ),
        operands: shapes.map(|images| (F32, images.dims().into())).collect(),
        call: Box::new(move |stream, x, y| match gradient {
            false => stream.pool2d(&pool, x[0].bytes().cast()?, y.bytes().cast()?),
            true => stream.pool2d_gradient(
                &pool,
                x[0].bytes().cast()?,
                x[1].bytes().cast()?,
                y.bytes().cast()?,
            ),
        }),
        expected,
    })
}

fn row_around(at: usize, len: usize) -> impl Iterator<Item = f64> {
    (0..len).map(move |column| number(0, at / len * len + column))
}

fn softmax(shape @ [_, len]: [usize; 2]) -> Operation {
    Operation {
        peer: ("softmax", json!({})),
        operands: vec![(F32, shape.into()); 2],
        call: Box::new(move |stream, x, y| {
            stream.softmax(shape, x[0].bytes().cast()?, y.bytes().cast()?)
        }),
        expected: elements(move |at| {
            number(0, at).exp() / row_around(at, len).map(f64::exp).sum::<f64>()
        }),
    }
}

fn layer_norm(shape @ [rows, len]: [usize; 2]) -> Operation {
    let norm = LayerNorm { rows, len, epsilon: 1e-5 };
    Operation {
        peer: ("layer_norm", json!({ "epsilon": norm.epsilon })),
        operands: [shape.into(), vec![len], vec![len], shape.into()].map(|dims| (F32, dims)).into(),
        call: Box::new(move |stream, x, y| {
            let (scale, bias) = (x[1].bytes().cast()?, x[2].bytes().cast()?);
            stream.layer_norm(
                &norm,
                x[0].bytes().cast()?,
                Some(scale),
                Some(bias),
                y.bytes().cast()?,
            )
        }),
        expected: elements(move |at| {
            let mean = row_around(at, len).sum::<f64>() / len as f64;
            let variance =
                row_around(at, len).map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            (number(0, at) - mean) / (variance + f64::from(norm.epsilon)).sqrt()
                * number(1, at % len)
                + number(2, at % len)
        }),
    }
}
