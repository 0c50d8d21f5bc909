//! A handle of cuBLAS or rocBLAS: its modes, and the checks of each call.

use num_complex::Complex64;

use super::{Matrix, Type, blas};
use crate::api::Array;
use crate::error::{Code, Result, require};
use crate::model::{Driver, Extent, Handle, LibraryCall};
use crate::{Rule, Vendor};

/// With this much, cuBLAS promises not to run out.
const LEAST_WORKSPACE: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct State {
    pub stream: Handle,
    /// `None` while the library uses its own.
    pub workspace: Option<(usize, usize)>,
    /// Whether rocBLAS has freed the workspace that a new handle has.
    pub freed_own: bool,
    pub scalars_on_device: bool,
    /// Whether products of `f32` are rounded to TF32 without being asked to be.
    pub tf32: bool,
    /// Whether sums of 16-bit types are sure to stay in `f32`.
    pub full_sums: bool,
    /// The most that any call has needed, while rocBLAS measures calls and runs none.
    pub measured: Option<usize>,
}

/// A batch of matrices as a call gives it: its address, type, leading dimension and batch stride.
#[derive(Clone, Copy)]
pub(crate) struct Stored(pub usize, pub i32, pub i64, pub i64);

/// A vector's address and increment.
pub(crate) type Vector = (usize, i64);

pub(crate) struct Session {
    pub driver: Driver,
    handle: Handle,
}

/// The simulator has no use for negative increments, which BLAS allows.
fn count(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| Code::INVALID_VALUE)
}

impl Session {
    pub fn create(vendor: Vendor) -> Result<Handle> {
        let mut driver = Driver::ready(vendor)?;
        driver.library_allocates()?;
        driver.create_object(State { full_sums: vendor == Vendor::Hip, ..State::default() })
    }

    pub fn of(vendor: Vendor, handle: Handle) -> Result<Self> {
        Driver::ready(vendor).map(|driver| Self { driver, handle })
    }

    pub fn state(&mut self) -> Result<&mut State> {
        self.driver.object(self.handle)
    }

    /// The place of `code` in the list of this vendor.
    fn choose<const N: usize>(&self, code: i32, lists: [[i32; N]; 2]) -> Result<usize> {
        let list = lists[self.driver.vendor as usize];
        list.iter().position(|&known| known == code).ok_or(Code::INVALID_VALUE)
    }

    pub fn kind(&self, code: i32) -> Result<Type> {
        let lists = [[2, 14, 0, 1, 4, 5], [150, 168, 151, 152, 154, 155]];
        Ok(Type::ALL[self.choose(code, lists).map_err(|_| Code::NOT_SUPPORTED)?])
    }

    /// The one type of a call whose types must all agree.
    pub fn same_kind(&self, codes: &[i32]) -> Result<Type> {
        require(codes.iter().all(|&code| code == codes[0]), Code::NOT_SUPPORTED)?;
        self.kind(codes[0])
            .and_then(|kind| require(kind.size() > 2, Code::NOT_SUPPORTED).map(|()| kind))
    }

    /// Whether an operation transposes, and whether it conjugates.
    fn operation(&self, code: i32) -> Result<(bool, bool)> {
        self.choose(code, [[0, 1, 2], [111, 112, 113]]).map(|place| (place > 0, place == 2))
    }

    fn scalar(&mut self, at: Array<u8>, kind: Type) -> Result<Complex64> {
        if self.state()?.scalars_on_device {
            let message = "a coefficient on the host is passed in the device pointer mode";
            return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, message));
        }
        let at = at.get(kind.size())?.as_ptr() as usize;
        require(at.is_multiple_of(kind.size()), Code::INVALID_VALUE)?;
        // SAFETY: the C caller's promise, and the check above.
        Ok(unsafe { kind.read(at) })
    }

    /// The operand of `shape` that `operation` makes of a stored, column-major matrix.
    fn matrix(
        (start, kind): (usize, Type),
        [leading, by_batch]: [i64; 2],
        [batch, rows, columns]: [i64; 3],
        (transpose, conjugate): (bool, bool),
    ) -> Result<Matrix> {
        let (rows, columns) = if transpose { (columns, rows) } else { (rows, columns) };
        require(leading >= rows.max(1), Code::INVALID_VALUE)?;
        let shape = [count(batch)?, count(rows)?, count(columns)?];
        let strides = [count(by_batch)?, 1, count(leading)?];
        let stored = Matrix { start, kind, shape, strides, conjugate };
        Ok(if transpose { stored.transposed() } else { stored })
    }

    fn vector((start, increment): Vector, kind: Type, len: i64) -> Result<Matrix> {
        require(increment > 0, Code::INVALID_VALUE)?;
        Ok(Matrix::vector(start, kind, count(len)?, count(increment)?))
    }

    /// Enqueues a call. rocBLAS fails without `needed` bytes of workspace, and cuBLAS needs some unless
    /// that is 0.
    fn run(
        &mut self,
        operands: &[Extent],
        mut needed: usize,
        work: impl Fn() + Send + Sync + 'static,
    ) -> Result {
        let (owner, is_cuda) = (self.handle, self.driver.vendor == Vendor::Cuda);
        let State { stream, workspace, measured, .. } = self.state()?;
        if let Some(most) = measured {
            let grows = std::mem::replace(most, needed.max(*most)) < needed;
            return Err(if grows { Code::SIZE_INCREASED } else { Code::SIZE_UNCHANGED });
        }
        if is_cuda && needed > 0 {
            needed = LEAST_WORKSPACE;
        }
        let (stream, (start, bytes)) = match *workspace {
            None if needed > 0 => {
                let message = "the handle's own workspace is shared by its streams, and a capture allocates another";
                return Err(Rule::Trap.refuse(Code::INVALID_VALUE, message));
            }
            workspace => (*stream, workspace.unwrap_or_default()),
        };
        require(bytes >= needed, Code::OUT_OF_MEMORY)?;
        let workspace = Extent::workspace(start, bytes);
        self.driver.enqueue_library(LibraryCall { owner, stream, operands, workspace }, work)
    }

    /// `sum` is the type of the arithmetic, and `tf32` whether the call itself allows that.
    pub fn gemm(
        &mut self,
        [op_a, op_b]: [i32; 2],
        [m, n, k, batch]: [i64; 4],
        [alpha, beta]: [Array<u8>; 2],
        [a, b, c]: [Stored; 3],
        (sum, tf32): (Type, bool),
    ) -> Result {
        let matrix = |Stored(start, kind, leading, by_batch), rows, columns, operation| {
            let shape = [batch, rows, columns];
            Self::matrix((start, self.kind(kind)?), [leading, by_batch], shape, operation)
        };
        let (a, b) =
            (matrix(a, m, k, self.operation(op_a)?)?, matrix(b, k, n, self.operation(op_b)?)?);
        let c = matrix(c, m, n, (false, false))?;
        let is_half = a.kind.size() == 2;
        let sums_fit = sum == if is_half { Type::F32 } else { a.kind };
        require(
            a.kind == b.kind && sums_fit && [a.kind, sum].contains(&c.kind),
            Code::NOT_SUPPORTED,
        )?;
        if c.kind.size() == 2 && !self.state()?.full_sums {
            Rule::Trap.report("the math mode lets parts of a sum be added in 16 bits");
        }
        let tf32 = (tf32 || self.state()?.tf32) && matches!(a.kind, Type::F32 | Type::C64);
        let scalars = [self.scalar(alpha, sum)?, self.scalar(beta, sum)?];
        let operands = [a.extent("A"), b.extent("B"), c.extent("C")];
        // SAFETY: `run` checks the operands.
        self.run(&operands, 1, move || unsafe { blas::gemm(scalars, [a, b, c], tf32) })
    }

    /// With no `y`, this scales `x`.
    pub fn axpy(
        &mut self,
        n: i64,
        alpha: Array<u8>,
        kind: Type,
        x: Vector,
        y: Option<Vector>,
    ) -> Result {
        let (alpha, add) = (self.scalar(alpha, kind)?, y.is_some());
        let (x, y) = (Self::vector(x, kind, n)?, Self::vector(y.unwrap_or(x), kind, n)?);
        // SAFETY: `run` checks the operands.
        self.run(&[x.extent("x"), y.extent("y")], 0, move || unsafe {
            blas::axpy(alpha, x, y, add)
        })
    }

    pub fn dot(
        &mut self,
        n: i64,
        (kind, conjugate): (Type, bool),
        [x, y]: [Vector; 2],
        result: usize,
    ) -> Result {
        if !self.state()?.scalars_on_device {
            let message = "in the host pointer mode, a dot product waits for its stream";
            return Err(Rule::Trap.refuse(Code::INVALID_VALUE, message));
        }
        let x = Matrix { conjugate, ..Self::vector(x, kind, n)?.transposed() };
        let (y, result) = (Self::vector(y, kind, n)?, Matrix::vector(result, kind, 1, 1));
        let operands = [x.extent("x"), y.extent("y"), result.extent("the result")];
        let scalars = [Complex64::ONE, Complex64::ZERO];
        // A partial sum for each block.
        let needed = y.shape[1].div_ceil(512) * kind.size();
        // SAFETY: `run` checks the operands.
        self.run(&operands, needed, move || unsafe { blas::gemm(scalars, [x, y, result], false) })
    }

    pub fn trsm(
        &mut self,
        kind: Type,
        [side, fill, operation, diagonal]: [i32; 4],
        [m, n]: [i64; 2],
        alpha: Array<u8>,
        [(a, lda), (b, ldb)]: [(usize, i64); 2],
    ) -> Result {
        let is_left = self.choose(side, [[0, 1], [141, 142]])? == 0;
        let is_lower = self.choose(fill, [[0, 1], [122, 121]])? == 0;
        let is_unit = self.choose(diagonal, [[0, 1], [131, 132]])? == 1;
        let (order, operation) = (if is_left { m } else { n }, self.operation(operation)?);
        let a = Self::matrix((a, kind), [lda, 0], [1, order, order], operation)?;
        let b = Self::matrix((b, kind), [ldb, 0], [1, m, n], (false, false))?;
        // `X A = B` is `Aᵀ Xᵀ = Bᵀ`, and each transposition swaps the triangles.
        let (a, b) = if is_left { (a, b) } else { (a.transposed(), b.transposed()) };
        let (is_lower, alpha) = (is_lower ^ operation.0 ^ !is_left, self.scalar(alpha, kind)?);
        // A copy of B, and the inverses of A's diagonal blocks.
        let needed = b.shape[1] * (b.shape[2] + 128) * kind.size();
        // SAFETY: `run` checks the operands.
        let solve = move || unsafe { blas::trsm(alpha, a, b, is_lower, is_unit) };
        self.run(&[a.extent("A"), b.extent("B")], needed, solve)
    }
}
