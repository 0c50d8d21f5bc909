//! Seeded graphs of views, sums and updates, against a plain interpreter. They test what tables
//! cannot: that every way of fusing nodes and sharing their memory keeps the values.

use anyhow::{Result, ensure};
use fastrand::Rng;
use se_core::{Architecture, Executor};
use se_transfer::ArrayLiteral;

use crate::{module, root, run};

crate::on_each_device!(fusion_and_memory_reuse_keep_every_value);

#[derive(Clone)]
struct Array {
    name: String,
    dims: Vec<usize>,
    values: Vec<i32>,
}

fn list(numbers: &[usize]) -> String {
    Vec::from_iter(numbers.iter().map(usize::to_string)).join(",")
}

impl Array {
    fn at(&self, index: &[usize]) -> i32 {
        self.values[index.iter().zip(&self.dims).fold(0, |at, (index, dim)| at * dim + index)]
    }
}

/// `index` with one coordinate replaced.
fn with(index: &[usize], dim: usize, value: usize) -> Vec<usize> {
    [&index[..dim], &[value], &index[dim + 1..]].concat()
}

struct Program {
    text: String,
    count: usize,
}

impl Program {
    fn add(&mut self, dims: &[usize], operation: &str, value: impl Fn(&[usize]) -> i32) -> Array {
        let index = |mut at: usize| {
            let mut index = dims.to_vec();
            index.iter_mut().rev().for_each(|it| (at, *it) = (at / *it, at % *it));
            index
        };
        self.count += 1;
        self.text += &format!("v{} = s32[{}] {operation}\n", self.count, list(dims));
        let values = (0..dims.iter().product()).map(|at| value(&index(at))).collect();
        Array { name: format!("v{}", self.count), dims: dims.into(), values }
    }

    fn derive(&mut self, x: &Array, others: &[Array], random: &mut Rng) -> Array {
        let Array { name, dims, values } = x;
        let (rank, dim) = (dims.len(), random.usize(..dims.len()));
        let (len, kept) = (dims[dim], random.usize(1..=dims[dim]));
        let y = others.iter().rfind(|it| it.dims == *dims && random.bool()).unwrap_or(x);
        let along = |special: &str, plain: &dyn Fn(usize) -> String| {
            Vec::from_iter(
                (0..rank).map(|it| if it == dim { special.into() } else { plain(dims[it]) }),
            )
        };
        // `three` is a parameter, and is clamped where the slice would not fit.
        let (starts, start) = (along("three", &|_| "zero".into()).join(","), 3.min(len - kept));
        let is_small = values.len() < 3000;
        match random.usize(..13) {
            0 => {
                let mut order = Vec::from_iter(0..rank);
                random.shuffle(&mut order);
                let back = |i: &[usize]| {
                    Vec::from_iter(
                        (0..rank).map(|d| i[order.iter().position(|&it| it == d).unwrap()]),
                    )
                };
                let operation = format!("transpose({name}), dimensions={{{}}}", list(&order));
                self.add(&Vec::from_iter(order.iter().map(|&it| dims[it])), &operation, |i| {
                    x.at(&back(i))
                })
            }
            1 => {
                let divisors =
                    Vec::from_iter((1..=values.len()).filter(|it| values.len() % it == 0));
                let inner = random.choice(divisors).unwrap();
                self.add(&[values.len() / inner, inner], &format!("reshape({name})"), |i| {
                    values[i[0] * inner + i[1]]
                })
            }
            2 => {
                let operation = format!("reverse({name}), dimensions={{{dim}}}");
                self.add(dims, &operation, |i| x.at(&with(i, dim, len - 1 - i[dim])))
            }
            3 => {
                let (from, step) = (len - kept, random.usize(1..3));
                let ranges = along(&format!("[{from}:{len}:{step}]"), &|len| format!("[0:{len}]"));
                let operation = format!("slice({name}), slice={{{}}}", ranges.join(","));
                self.add(&with(dims, dim, kept.div_ceil(step)), &operation, |i| {
                    x.at(&with(i, dim, from + step * i[dim]))
                })
            }
            4 if is_small && rank < 4 => {
                let places = Vec::from_iter((0..=rank).filter(|&it| it != dim + 1));
                let wide = [&dims[..=dim], &[random.usize(2..20)], &dims[dim + 1..]].concat();
                let operation = format!("broadcast({name}), dimensions={{{}}}", list(&places));
                self.add(&wide, &operation, |i| {
                    x.at(&Vec::from_iter(places.iter().map(|&it| i[it])))
                })
            }
            5 if is_small => {
                let operation = format!("concatenate({name}, {}), dimensions={{{dim}}}", y.name);
                let value = |i: &[usize]| [x, y][i[dim] / len].at(&with(i, dim, i[dim] % len));
                self.add(&with(dims, dim, 2 * len), &operation, value)
            }
            6 if rank > 1 => {
                let operation = format!("reduce({name}, zero), dimensions={{{dim}}}, to_apply=sum");
                let term = |i: &[usize], at| x.at(&[&i[..dim], &[at], &i[dim..]].concat());
                let value = |i: &[usize]| (0..len).map(|at| term(i, at)).fold(0, i32::wrapping_add);
                self.add(&[&dims[..dim], &dims[dim + 1..]].concat(), &operation, value)
            }
            7 | 8 => {
                let part = with(dims, dim, kept);
                let operation = format!(
                    "dynamic-slice({}, {starts}), dynamic_slice_sizes={{{}}}",
                    y.name,
                    list(&part)
                );
                let slice = self.add(&part, &operation, |i| y.at(&with(i, dim, start + i[dim])));
                if random.bool() {
                    return slice;
                }
                let operation = format!(
                    "dynamic-update-slice({name}, {}, {})",
                    slice.name,
                    starts.replace("three", "zero")
                );
                self.add(dims, &operation, |i| if i[dim] < kept { slice.at(i) } else { x.at(i) })
            }
            9 => self.add(dims, &format!("not({name})"), |i| !x.at(i)),
            _ => self
                .add(dims, &format!("add({name}, {})", y.name), |i| x.at(i).wrapping_add(y.at(i))),
        }
    }
}

fn fusion_and_memory_reuse_keep_every_value(executor: &Executor) -> Result<()> {
    let is_host = matches!(executor.description().architecture, Architecture::Cpu { .. });
    for seed in 0..if is_host { 100 } else { 2 } {
        let mut random = Rng::with_seed(seed);
        let text = "zero = s32[] constant(0)\nthree = s32[] parameter(1)\n".to_owned();
        let (mut program, dims) =
            (Program { text, count: 0 }, [(); 3].map(|()| random.usize(1..14)));
        let input =
            program.add(&dims, "parameter(0)", |i| (i[0] * 10007 + i[1] * 101 + i[2]) as i32);
        let inputs = [ArrayLiteral::from_slice(&dims, &input.values)?, ArrayLiteral::scalar(3)];
        let mut arrays = vec![input];
        for _ in 0..30 {
            let x = &arrays[random.usize(arrays.len().saturating_sub(3)..arrays.len())];
            arrays.push(program.derive(x, &arrays, &mut random));
        }
        arrays.retain(|_| random.usize(..4) == 0);
        let shapes = Vec::from_iter(arrays.iter().map(|it| format!("s32[{}]", list(&it.dims))));
        program.text +=
            &root(arrays.iter().zip(&shapes).map(|(array, shape)| (&*array.name, &**shape)));
        let sum = "sum { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = s32[] add(a, b) }";
        let text = module(sum, &program.text);
        for (result, Array { name, values, .. }) in
            run(executor, &text, &inputs)?.iter().zip(arrays)
        {
            ensure!(result.to_vec::<i32>()? == values, "seed {seed}: {name} is wrong in\n{text}");
        }
    }
    Ok(())
}
