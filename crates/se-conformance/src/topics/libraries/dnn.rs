//! Convolution, pooling, softmax and layer norm.

use se_core::dnn::{Activation, Conv2d, Images, LayerNorm, Layout, Pool2d, Pooling, Window};
use se_core::library::DataType::F32;
use se_core::library::{Input, Output};
use se_core::{Binding, Result, Sink, View, ViewMut};

use super::lab::{Array, Lab};
use crate::runner::cases;
use crate::support::*;

const EPSILON: f64 = f32::EPSILON as f64;
const LAYOUTS: [Layout; 2] = [Layout::Nhwc, Layout::Nchw];

/// Checks a call that overwrites its output.
fn compare<const N: usize>(
    lab: &mut Lab,
    inputs: [&Array; N],
    (expected, error): (&[f64], f64),
    case: impl std::fmt::Debug,
    call: impl for<'a> Fn(&Sink, [View<'a, f32>; N], ViewMut<'a, f32>) -> Result<()>,
) -> Outcome {
    let call = |sink: &Sink, inputs: [Input<'_>; N], output: Output<'_>| {
        call(
            sink,
            inputs.map(|input| input.bytes().cast().expect("it is of f32")),
            output.bytes().cast()?,
        )
    };
    lab.call(inputs, &Array::nans(F32, expected.len()), call)?.check(expected, error, case)
}

fn place(images: &Images, image: usize, channel: usize, [row, column]: [usize; 2]) -> usize {
    let Images { channels, size: [height, width], .. } = *images;
    match images.layout {
        Layout::Nhwc => ((image * height + row) * width + column) * channels + channel,
        Layout::Nchw => ((image * channels + channel) * height + row) * width + column,
    }
}

/// A tap, and the input's pixel under it.
type Tap = ([usize; 2], [usize; 2]);

/// Calls `visit` with each image and output pixel, and the taps there that are inside the image.
fn for_windows(
    input: &Images,
    window: &Window,
    output: &Images,
    mut visit: impl FnMut(usize, [usize; 2], &[Tap]),
) {
    let pairs = |[rows, columns]: [usize; 2]| {
        (0..rows * columns).map(move |at| [at / columns, at % columns])
    };
    for position in pairs(output.size) {
        let taps = Vec::from_iter(pairs(window.size).filter_map(|tap| {
            let pixel = |axis: usize| {
                let padded =
                    position[axis] * window.stride[axis] + tap[axis] * window.dilation[axis];
                padded
                    .checked_sub(window.padding[axis][0])
                    .filter(|&pixel| pixel < input.size[axis])
            };
            Some((tap, [pixel(0)?, pixel(1)?]))
        }));
        (0..input.batch).for_each(|image| visit(image, position, &taps));
    }
}

/// Images, and a window that fits them. That of a pooling is solid, and never wholly in the padding.
fn geometry(lab: &mut Lab, layout: Layout, channels: usize, pooling: bool) -> (Images, Window) {
    let mut window = Window::new([1, 1]);
    let size = [0, 1].map(|axis| {
        let taps = lab.size(4);
        window.size[axis] = taps;
        window.stride[axis] = lab.pick(&[1, 1, 1, 2, 2, 3, 5]);
        window.dilation[axis] = if pooling { 1 } else { lab.pick(&[1, 1, 2, 3]) };
        window.padding[axis] = [(); 2].map(|()| lab.random.usize(..if pooling { taps } else { 4 }));
        let span = (taps - 1) * window.dilation[axis] + 1;
        lab.size([7, 12][axis]).max(span.saturating_sub(window.padding[axis].iter().sum()))
    });
    let window = if lab.one_in(8) { Window::new([1, 1]) } else { window };
    (Images { layout, batch: lab.size_or_none(3), channels, size }, window)
}

/// Checks the convolution and both its gradients.
fn compare_conv(lab: &mut Lab, conv: &Conv2d) -> Outcome {
    let (output, Conv2d { input, filters, window, groups, .. }) = (conv.output()?, *conv);
    let (inputs, [height, width]) = (input.channels / groups, window.size);
    let lens = [input.len(), filters * inputs * height * width, filters, output.len()];
    let arrays = lens.map(|len| lab.array(F32, len));
    let [x, w, bias, dy] = arrays.each_ref().map(Array::reals);
    let [mut dx, mut dw, _, mut y] = lens.map(|len| vec![0.0; len]);
    let (biased, activation) = (lab.random.bool(), lab.pick(&[Activation::None, Activation::Relu]));
    for_windows(&input, &window, &output, |image, position, taps| {
        for (filter, &bias) in bias.iter().enumerate() {
            let (at, first) =
                (place(&output, image, filter, position), filter / (filters / groups) * inputs);
            for &([row, column], pixel) in taps {
                for channel in 0..inputs {
                    let from = place(&input, image, first + channel, pixel);
                    let weight = match input.layout {
                        Layout::Nhwc => {
                            ((row * width + column) * inputs + channel) * filters + filter
                        }
                        Layout::Nchw => {
                            ((filter * inputs + channel) * height + row) * width + column
                        }
                    };
                    y[at] += x[from] * w[weight];
                    dx[from] += dy[at] * w[weight];
                    dw[weight] += dy[at] * x[from];
                }
            }
            y[at] += if biased { bias } else { 0.0 };
            y[at] = if activation == Activation::Relu { y[at].max(0.0) } else { y[at] };
        }
    });
    let error = |terms: usize| 2.0 * (terms + 4) as f64 * EPSILON;
    let ([x, w, bias, dy], taps) = (&arrays, height * width);
    compare(
        lab,
        [x, w, bias],
        (&y, error(taps * inputs)),
        ("y", conv, biased, activation),
        |sink, [x, w, bias], y| sink.conv2d(conv, x, w, biased.then_some(bias), activation, y),
    )?;
    compare(lab, [w, dy], (&dx, error(taps * filters)), ("dx", conv), |sink, [w, dy], dx| {
        sink.conv2d_input_gradient(conv, w, dy, dx)
    })?;
    compare(
        lab,
        [x, dy],
        (&dw, error(output.len() / filters)),
        ("dfilter", conv),
        |sink, [x, dy], dw| sink.conv2d_filter_gradient(conv, x, dy, dw),
    )
}

/// Checks the pooling and its gradient. Maxima are among few values, so that they tie.
fn compare_pool(lab: &mut Lab, pool: &Pool2d) -> Outcome {
    let (output, Pool2d { pooling, input, window }) = (pool.output()?, *pool);
    let mut x = lab.array(F32, input.len());
    if pooling == Pooling::Max {
        let rare = [f64::NAN, f64::NEG_INFINITY, f64::NEG_INFINITY, f64::INFINITY];
        let coarse = |x: f64| if lab.one_in(30) { lab.pick(&rare) } else { (3.0 * x).round() };
        x = Array::new(F32, x.reals().into_iter().map(coarse));
    }
    let dy = lab.array(F32, output.len());
    let (values, mut y, mut dx) = (x.reals(), vec![0.0; output.len()], vec![0.0; input.len()]);
    for_windows(&input, &window, &output, |image, position, taps| {
        for channel in 0..input.channels {
            let mut sources =
                Vec::from_iter(taps.iter().map(|tap| place(&input, image, channel, tap.1)));
            if pooling == Pooling::Max {
                let beats = |a: f64, b: f64| a > b || (a.is_nan() && !b.is_nan());
                let first = sources
                    .into_iter()
                    .reduce(|best, at| if beats(values[at], values[best]) { at } else { best });
                sources = Vec::from_iter(first);
            }
            let padded = pooling == Pooling::AverageWithPadding;
            let count = if padded { window.size[0] * window.size[1] } else { sources.len() } as f64;
            let at = place(&output, image, channel, position);
            for from in sources {
                y[at] += values[from] / count;
                dx[from] += dy.values[at].re / count;
            }
        }
    });
    let error = 4.0 * (window.size[0] * window.size[1]) as f64 * EPSILON;
    compare(lab, [&x], (&y, error), ("y", pool), |sink, [x], y| sink.pool2d(pool, x, y))?;
    compare(lab, [&x, &dy], (&dx, error), ("dx", pool), |sink, [x, dy], dx| {
        sink.pool2d_gradient(pool, x, dy, dx)
    })
}

/// Rows and their length. The first are many or long enough to be shared between threads.
fn matrix_shape(lab: &mut Lab, round: usize) -> [usize; 2] {
    let large = [[400, 37], [3, 9001], [1000, 10], [70, 21]].get(round).copied();
    large.unwrap_or_else(|| [lab.size_or_none(5), lab.size_or_none(300)])
}

cases!(
    fn any_convolution_and_its_gradients_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..72 {
            let (groups, inputs, outputs) = match round / 2 % 4 {
                0 => (lab.size(20), 1, lab.pick(&[1, 1, 1, 2])),
                1 => (lab.size(3), lab.size(4), lab.size(4)),
                _ => (1, lab.size(9), lab.size(9)),
            };
            let (input, window) = geometry(lab, LAYOUTS[round % 2], groups * inputs, false);
            compare_conv(lab, &Conv2d::new(input, groups * outputs, window).groups(groups))?;
        }
    }

    fn convolutions_that_are_cut_into_pieces_match_the_reference(rig: &Rig) {
        let (lab, same) = (&mut Lab::new(rig)?, Window::new([3, 3]).padding([1, 1]));
        for layout in LAYOUTS {
            let images = |batch, channels, size| Images { layout, batch, channels, size };
            for conv in [
                Conv2d::new(images(1, 30, [21, 23]), 2, same),
                Conv2d::new(images(5, 6, [19, 18]), 4, same.stride([2, 1])).groups(2),
                Conv2d::new(images(3, 20, [15, 14]), 5, Window::new([1, 1])),
                Conv2d::new(
                    images(2, 17, [13, 14]),
                    16,
                    Window { padding: [[3, 0], [0, 1]], ..same },
                ),
                Conv2d::new(images(11, 6, [5, 3]), 4, Window { size: [3, 2], ..same }).groups(2),
                Conv2d::new(images(1, 40, [3, 4]), 70, same),
                Conv2d::new(images(2, 18, [14, 19]), 18, same).groups(18),
            ] {
                compare_conv(lab, &conv)?;
            }
        }
    }

    fn any_pooling_and_its_gradient_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..72 {
            let (layout, channels) = (LAYOUTS[round % 2], lab.size(20));
            let pooling =
                [Pooling::Max, Pooling::Average, Pooling::AverageWithPadding][round / 2 % 3];
            let images = |batch, size| Images { layout, batch, channels: 5, size };
            let (input, window) = match round / 6 {
                0 => (images(2, [37, 40]), Window::new([3, 3]).stride([2, 2]).padding([1, 1])),
                1 => (images(9, [7, 19]), Window::new([7, 19])),
                _ => geometry(lab, layout, channels, true),
            };
            compare_pool(lab, &Pool2d::new(pooling, input, window))?;
        }
    }

    fn relu_keeps_a_nan(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for (layout, filters) in LAYOUTS.into_iter().flat_map(|layout| [(layout, 1), (layout, 2)]) {
            let conv = Conv2d::new(
                Images { layout, batch: 3, channels: 1, size: [1, 1] },
                filters,
                Window::new([1, 1]),
            );
            let (x, w) =
                (Array::new(F32, [-1.0, f64::NAN, 2.0]), Array::new(F32, vec![1.0; filters]));
            let y = [0.0, f64::NAN, 2.0].map(|y| vec![y; filters]).concat();
            compare(lab, [&x, &w], (&y, 0.0), conv, |sink, [x, w], y| {
                sink.conv2d(&conv, x, w, None, Activation::Relu, y)
            })?;
        }
    }

    fn an_infinity_reaches_only_its_own_windows_and_stays_one(rig: &Rig) {
        let (lab, conv) = (
            &mut Lab::new(rig)?,
            Conv2d::new(Images::nhwc(1, 22, 22, 16), 16, Window::new([3, 3])),
        );
        let mut x = vec![1.0; conv.input.len()];
        x[place(&conv.input, 0, 5, [9, 9])] = f64::INFINITY;
        let reached = |pixel: usize| [pixel / 20, pixel % 20].iter().all(|at| (7..=9).contains(at));
        let y = Vec::from_iter(
            (0..20 * 20 * 16).map(|at| if reached(at / 16) { f64::INFINITY } else { 144.0 }),
        );
        let (x, w) = (Array::new(F32, x), Array::new(F32, vec![1.0; 9 * 16 * 16]));
        compare(lab, [&x, &w], (&y, 0.0), conv, |sink, [x, w], y| {
            sink.conv2d(&conv, x, w, None, Activation::None, y)
        })?;
    }

    fn softmax_matches_the_reference_at_any_scale_and_with_infinities(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..40 {
            let shape @ [rows, len] = matrix_shape(lab, round);
            let (scale, offset) = (lab.pick(&[1.0, 10.0, 1e4]), lab.pick(&[0.0, 1e3, -1e3]));
            let mut x = Vec::from_iter(
                lab.array(F32, rows * len).reals().iter().map(|x| x * scale + offset),
            );
            for row in x.chunks_mut(len.max(1)) {
                match lab.random.u8(..12) {
                    0 => row.fill(f64::NEG_INFINITY),
                    1..=3 => row[lab.random.usize(..len)..].fill(f64::NEG_INFINITY),
                    4 => row[lab.random.usize(..len)] = lab.pick(&[f64::NAN, f64::INFINITY]),
                    _ => {}
                }
            }
            let (x, mut y) = (Array::new(F32, x), Vec::new());
            for row in x.reals().chunks(len.max(1)) {
                let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                let sum: f64 = row.iter().map(|x| (x - max).exp()).sum();
                y.extend(row.iter().map(|x| (x - max).exp() / sum));
            }
            let error = 16.0 * EPSILON * y.iter().copied().fold(0.0, f64::max);
            compare(lab, [&x], (&y, error), shape, |sink, [x], y| sink.softmax(shape, x, y))?;
        }
    }

    fn layer_norm_matches_the_reference_also_far_from_zero(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..40 {
            let ([rows, len], offset) = (matrix_shape(lab, round), lab.pick(&[0.0, 0.0, 300.0]));
            let norm = LayerNorm { rows, len, epsilon: lab.pick(&[1e-5, 0.25]) };
            let x = Array::new(F32, lab.array(F32, rows * len).reals().iter().map(|x| x + offset));
            let ([scale, bias], scaled, biased) =
                ([len; 2].map(|len| lab.array(F32, len)), round & 1 == 0, round & 2 == 0);
            let (mut y, mut error) = (Vec::new(), 0f64);
            for row in x.reals().chunks(len.max(1)) {
                let mean = row.iter().sum::<f64>() / len as f64;
                let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
                let deviation = (variance + f64::from(norm.epsilon)).sqrt();
                error = error.max(16.0 * EPSILON * (1.0 + (offset + 1.0) / deviation));
                y.extend(row.iter().zip(scale.reals()).zip(bias.reals()).map(
                    |((x, scale), bias)| {
                        (x - mean) / deviation * if scaled { scale } else { 1.0 }
                            + if biased { bias } else { 0.0 }
                    },
                ));
            }
            compare(
                lab,
                [&x, &scale, &bias],
                (&y, error),
                (norm, offset),
                |sink, [x, scale, bias], y| {
                    sink.layer_norm(&norm, x, scaled.then_some(scale), biased.then_some(bias), y)
                },
            )?;
        }
    }

    fn a_convolutions_workspace_does_not_grow_with_the_batch(rig: &Rig) {
        let scratch_bytes = |batch: usize| {
            let conv = Conv2d::new(Images::nhwc(batch, 64, 64, 64), 8, Window::new([3, 3]));
            let recorder = rig.executor.recorder();
            let (mut x, mut y) =
                (recorder.slot("x", conv.input.len())?, recorder.slot("y", conv.output()?.len())?);
            let mut w = recorder.slot("w", conv.filter_dims().iter().product())?;
            recorder.conv2d(&conv, &x, &w, None, Activation::None, &mut y)?;
            recorder.conv2d_input_gradient(&conv, &w, &y, &mut x)?;
            recorder.conv2d_filter_gradient(&conv, &x, &y, &mut w)?;
            recorder.finish().map(|commands| commands.scratch_bytes())
        };
        // Unfolding all of the smaller batch would take 540 MiB.
        assert!(scratch_bytes(256)? <= scratch_bytes(64)?);
    }

    fn a_recorded_layer_refuses_bytes_that_are_not_aligned_for_it(rig: &Rig) {
        let (stream, recorder) = (rig.executor.stream()?, rig.executor.recorder());
        let (x, mut y) = (recorder.slot::<u8>("x", 8)?, recorder.slot::<u8>("y", 8)?);
        recorder.softmax([1, 2], x.view().cast()?, y.view_mut().cast()?)?;
        let softmax = recorder.finish()?;
        let (x, mut y) = (stream.zeros::<u8>(12)?, stream.zeros::<u8>(12)?);
        for (from, to, name) in [(2, 4, "`x`"), (4, 2, "`y`")] {
            let bindings =
                [Binding::read("x", x.slice(from..)?), Binding::write("y", y.slice_mut(to..)?)];
            assert_invalid(stream.submit(&softmax, bindings), &[name, "aligned to 4"]);
        }
        stream.synchronize()?;
    }

    fn a_wrong_shape_or_operand_is_refused_by_name(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, w, mut y) = (stream.zeros(18)?, stream.zeros(16)?, stream.upload(&[7.0; 8])?);
        let (input, window) = (Images::nhwc(1, 3, 3, 2), Window::new([2, 2]));
        let conv = Conv2d::new(input, 2, window);
        let wrong: [(Conv2d, &[&str]); 9] = [
            (
                Conv2d { input: Images { batch: 2, ..input }, ..conv },
                &["conv2d", "x has 18", "has 36"],
            ),
            (conv.groups(2), &["the filter has 16", "has 8"]),
            (Conv2d { window: window.padding([1, 1]), ..conv }, &["y has 8", "has 32"]),
            (conv.groups(3), &["3 groups", "2 channels"]),
            (conv.groups(0), &["groups is 0"]),
            (Conv2d { window: window.stride([1, 0]), ..conv }, &["stride is 0"]),
            (Conv2d { window: window.dilation([3, 1]), ..conv }, &["spans 4", "height is 3"]),
            (Conv2d { window: window.padding([0, usize::MAX]), ..conv }, &["padded size"]),
            (
                Conv2d { input: Images::nhwc(1 << 30, 1 << 30, 1 << 30, 2), ..conv },
                &["x", "overflows"],
            ),
        ];
        for (conv, words) in wrong {
            assert_invalid(stream.conv2d(&conv, &x, &w, None, Activation::None, &mut y), words);
        }
        assert_invalid(
            stream.conv2d(&conv, &x, &w, Some(w.view()), Activation::None, &mut y),
            &["the bias has 16"],
        );
        assert_invalid(
            stream.conv2d_input_gradient(&conv, &w, x.slice(..8)?, &mut y),
            &["dx has 8", "has 18"],
        );
        assert_invalid(
            stream.conv2d_filter_gradient(&conv, &x, x.slice(..8)?, &mut y),
            &["dfilter has 8", "has 16"],
        );

        let pool = |window| Pool2d::new(Pooling::Max, input, window);
        assert_invalid(stream.pool2d(&pool(window), &w, &mut y), &["pool2d", "x has 16"]);
        assert_invalid(
            stream.pool2d(&pool(window.padding([2, 0])), &x, &mut y),
            &["padding", "not less"],
        );
        assert_invalid(
            stream.pool2d(&pool(window.dilation([2, 1])), &x, &mut y),
            &["dilation is [2, 1]"],
        );
        assert_invalid(stream.pool2d_gradient(&pool(window), &x, &w, &mut y), &["dy has 16"]);
        assert_invalid(stream.softmax([4, 4], &w, &mut y), &["softmax", "y has 8"]);
        let norm = LayerNorm { rows: 2, len: 4, epsilon: 0.0 };
        assert_invalid(
            stream.layer_norm(&norm, x.slice(..8)?, Some(w.view()), None, &mut y),
            &["the scale has 16"],
        );
        for epsilon in [-1.0, f32::NAN] {
            assert_invalid(
                stream.layer_norm(
                    &LayerNorm { epsilon, ..norm },
                    x.slice(..8)?,
                    None,
                    None,
                    &mut y,
                ),
                &["epsilon"],
            );
        }
        assert_eq!(stream.download(&y)?, [7.0; 8]);
    }
);
