//! The core's calls as launches of routines.

use std::sync::Arc;

use bytemuck::Zeroable;
use se_core::blas::{
    AxpyCall, Blas, ColumnMajor, ColumnMajorGemm, DotCall, GemmCall, Precision, ScalCall, Side,
    Transpose, Triangle, Trsm, TrsmCall,
};
use se_core::library::{DataType, Input, Output};
use se_core::{Architecture, Args, DeviceAddress, Error, Executor, Result, Sink};

use super::session::{Operation, Session};
use super::{Coefficient, Operand, Problem, Vendor};
use crate::math::operand::{Use, pass};
use crate::math::{Held, budget};
use crate::routine::{self, Overlap, Resource};

/// With this much, cuBLAS promises not to run out.
const LEAST_WORKSPACE: usize = 16 << 10;
/// The shortest run of a sum that a library would give to a block of its own.
const LEAST_SPLIT: usize = 16;

/// Opens a vendor's library on `executor`, which is one of that vendor's.
pub fn open<T: Vendor>(executor: &Executor, table: &'static T) -> Result<Box<dyn Blas>> {
    let session = Arc::new(Resource::new(executor, || Session::new(table))?);
    let load = |what: Operation| {
        let (session, name) = (session.clone(), format!("{} {what:?}", T::NAME).to_lowercase());
        let overlap = match what {
            Operation::Gemm | Operation::Trsm => T::products(&executor.description().architecture),
            _ => Overlap::Allowed,
        };
        Held::new(routine::load_with(executor, &name, 6, overlap, move |call| {
            let bytes = call.scalar(4);
            let workspace = DeviceAddress::new(if bytes == 0 { 0 } else { call.address(3) }, bytes);
            let (at, problem) = ([0, 1, 2].map(|position| call.address(position)), call.scalar(5));
            // SAFETY: the launch vouches for the memory.
            unsafe { session.lock(call).enqueue((call.stream, workspace), what, &problem, at) }
        })?)
    };
    let routines = [
        load(Operation::Gemm)?,
        load(Operation::Axpy)?,
        load(Operation::Scal)?,
        load(Operation::Dot)?,
        load(Operation::Trsm)?,
    ];
    // What NVIDIA recommends. 32 MiB is also rocBLAS's own default.
    let recommended = match executor.description().architecture {
        Architecture::Cuda { major: ..9, .. } => 4 << 20,
        _ => 32 << 20,
    };
    let most_workspace = 1 << budget(executor, recommended).max(LEAST_WORKSPACE).ilog2();
    Ok(Box::new(Provider { session, routines, most_workspace }))
}

struct Provider<T: Vendor> {
    session: Arc<Resource<Session<T>>>,
    /// By operation.
    routines: [Held; 5],
    most_workspace: usize,
}

impl<T: Vendor> Provider<T> {
    /// Room to split `sums` sums of `depth` terms. A small product gets less than the most, so that a
    /// command buffer of them stays small.
    fn workspace(&self, sums: [usize; 3], depth: usize) -> usize {
        let parts = sums.into_iter().fold(depth.div_ceil(LEAST_SPLIT), usize::saturating_mul);
        let bytes = parts.saturating_mul(DataType::C128.size());
        bytes.clamp(LEAST_WORKSPACE, self.most_workspace).next_power_of_two()
    }

    /// Launches an operation that reads `inputs`, and writes the operand that follows them.
    fn launch(
        &self,
        sink: &Sink,
        (what, problem, mut workspace): (Operation, Problem, usize),
        inputs: &[(&str, Input<'_>)],
        (name, output): (&str, Output<'_>),
    ) -> Result<()> {
        let (mut memory, mut args);
        args = Args::new();
        let inputs = inputs.iter().map(|&(name, input)| (name, input, Use::Read));
        for (name, operand, how) in inputs.chain([(name, output.as_input(), Use::Write)]) {
            let refuse =
                |error: Error| error.context(format_args!("{} cannot take {name}", T::NAME));
            pass(&mut args, operand, how).map_err(refuse)?;
        }
        while args.len() < 3 {
            args.null();
        }
        if matches!(what, Operation::Dot | Operation::Trsm) {
            let at = [0, 1, 2].map(|i| args.as_slice()[i].address().map_or(0, |range| range.start));
            let needed = self.session.with(|session| session.measure(what, &problem, at))?;
            workspace = workspace.max(needed);
        }
        // SAFETY: the library writes what it reads of it.
        memory = unsafe { sink.uninit::<u8>(workspace)? };
        args.write(&mut memory).scalar(workspace).scalar(problem);
        // SAFETY: the core has checked that the problem fits its operands.
        unsafe { self.routines[what as usize].launch(sink, 1, &args) }
    }

    fn operand(data_type: DataType, transpose: Transpose, stride: usize) -> Operand {
        let transpose = T::CODES.transposes[transpose as usize];
        let data_type = T::CODES.data_types[data_type as usize];
        Operand { stride: stride as i64, batch_stride: 0, transpose, data_type }
    }

    fn matrix<D>(data_type: DataType, matrix: &ColumnMajor<D>) -> Operand {
        let operand = Self::operand(data_type, matrix.transpose, matrix.leading);
        Operand { batch_stride: matrix.batch_stride as i64, ..operand }
    }

    fn vectors(data_type: DataType, len: usize, [x, y]: [usize; 2]) -> Problem {
        let operands = [x, y, 0].map(|stride| Self::operand(data_type, Transpose::No, stride));
        Problem { n: len as i64, operands, variant: variant(data_type), ..Problem::zeroed() }
    }
}

/// The place of a type's call among those named S, D, C and Z.
fn variant(data_type: DataType) -> u32 {
    data_type as u32 - DataType::F32 as u32
}

impl<T: Vendor> Blas for Provider<T> {
    fn gemm(&self, sink: &Sink, call: GemmCall<'_>) -> Result<()> {
        call.column_major(sink, |product| {
            let ColumnMajorGemm { m, n, k, batch, a, b, c, alpha, beta, precision, .. } = product;
            let data_type = a.data.data_type();
            let sum_type = if data_type.size() == 2 { DataType::F32 } else { data_type };
            let is_single = matches!(data_type, DataType::F32 | DataType::C64);
            let problem = Problem {
                alpha: Coefficient::new(alpha, sum_type),
                beta: Coefficient::new(beta, sum_type),
                m: m as i64,
                n: n as i64,
                k: k as i64,
                batch: batch as i64,
                operands: [
                    Self::matrix(data_type, &a),
                    Self::matrix(data_type, &b),
                    Self::matrix(c.data.data_type(), &c),
                ],
                sum_type: T::CODES.data_types[sum_type as usize],
                allows_tf32: (is_single && precision == Precision::Tf32).into(),
                ..Problem::zeroed()
            };
            let work = (Operation::Gemm, problem, self.workspace([m, n, batch], k));
            // Going to column-major may have swapped the factors.
            self.launch(sink, work, &[("a factor", a.data), ("a factor", b.data)], ("C", c.data))
        })
    }

    fn axpy(&self, sink: &Sink, call: AxpyCall<'_>) -> Result<()> {
        let AxpyCall { len, alpha, x: (x, x_stride), y: (y, y_stride), .. } = call;
        let problem = Self::vectors(x.data_type(), len, [x_stride, y_stride]);
        let problem = Problem { alpha: Coefficient::new(alpha, x.data_type()), ..problem };
        self.launch(sink, (Operation::Axpy, problem, 0), &[("x", x)], ("y", y))
    }

    fn scal(&self, sink: &Sink, call: ScalCall<'_>) -> Result<()> {
        let ScalCall { len, alpha, x: (x, stride), .. } = call;
        let problem = Self::vectors(x.data_type(), len, [stride, 0]);
        let problem = Problem { alpha: Coefficient::new(alpha, x.data_type()), ..problem };
        self.launch(sink, (Operation::Scal, problem, 0), &[], ("x", x))
    }

    fn dot(&self, sink: &Sink, call: DotCall<'_>) -> Result<()> {
        let DotCall { len, conjugate, x: (x, x_stride), y: (y, y_stride), result, .. } = call;
        let mut problem = Self::vectors(x.data_type(), len, [x_stride, y_stride]);
        problem.variant += 2 * u32::from(conjugate);
        let work = (Operation::Dot, problem, self.workspace([1; 3], len.div_ceil(LEAST_SPLIT)));
        self.launch(sink, work, &[("x", x), ("y", y)], ("the result", result))
    }

    fn trsm(&self, sink: &Sink, call: TrsmCall<'_>) -> Result<()> {
        let TrsmCall { trsm, a, b, .. } = call;
        let (Trsm { m, n, lda, ldb, .. }, data_type) = (trsm, a.data_type());
        let problem = Problem {
            alpha: Coefficient::new(trsm.alpha, data_type),
            m: m as i64,
            n: n as i64,
            operands: [lda, ldb, 0].map(|stride| Self::operand(data_type, trsm.transpose, stride)),
            variant: variant(data_type),
            side: T::CODES.sides[usize::from(trsm.side == Side::Right)],
            triangle: T::CODES.triangles[usize::from(trsm.triangle == Triangle::Upper)],
            diagonal: T::CODES.diagonals[usize::from(trsm.unit_diagonal)],
            ..Problem::zeroed()
        };
        let work = (Operation::Trsm, problem, self.workspace([m, n, 1], trsm.order()));
        self.launch(sink, work, &[("A", a)], ("B", b))
    }
}
