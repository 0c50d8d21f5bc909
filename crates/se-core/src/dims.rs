//! The geometry of a launch.

use std::fmt;

use crate::{Result, error};

/// Three extents or coordinates, laid out as the host kernel ABI's three `u64`s.
///
/// ```
/// use se_core::Dim3;
///
/// assert_eq!(Dim3::from([4, 2]), Dim3::new(4, 2, 1));
/// assert_eq!(Dim3::from([4, 2]).count(), Some(8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[repr(C)]
pub struct Dim3 {
    /// The axis that varies fastest.
    pub x: usize,
    /// The middle axis.
    pub y: usize,
    /// The axis that varies slowest.
    pub z: usize,
}

impl Dim3 {
    /// One along every axis.
    pub const ONE: Self = Self::new(1, 1, 1);

    /// The given extents.
    pub const fn new(x: usize, y: usize, z: usize) -> Self {
        Self { x, y, z }
    }

    /// The product of the extents, or `None` if it overflows.
    #[inline]
    pub fn count(self) -> Option<usize> {
        if self.z == 0 {
            return Some(0);
        }
        self.x.checked_mul(self.y)?.checked_mul(self.z)
    }

    /// The number of groups in a grid of these extents. Above `isize::MAX` it is an error.
    #[inline]
    pub fn groups(self) -> Result<usize> {
        let groups = self.count().filter(|&groups| isize::try_from(groups).is_ok());
        groups.ok_or_else(|| error!(InvalidArgument, "the grid {self} overflows a count of groups"))
    }

    /// `[x, y, z]`.
    #[inline]
    pub const fn to_array(self) -> [usize; 3] {
        [self.x, self.y, self.z]
    }
}

impl From<usize> for Dim3 {
    #[inline]
    fn from(x: usize) -> Self {
        Self::new(x, 1, 1)
    }
}

impl From<[usize; 2]> for Dim3 {
    #[inline]
    fn from([x, y]: [usize; 2]) -> Self {
        Self::new(x, y, 1)
    }
}

impl From<[usize; 3]> for Dim3 {
    #[inline]
    fn from([x, y, z]: [usize; 3]) -> Self {
        Self::new(x, y, z)
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}, {})", self.x, self.y, self.z)
    }
}

/// How many groups a launch has, and what each is given. A bare grid converts into one.
///
/// ```
/// use se_core::{Dim3, LaunchDims};
///
/// let dims = LaunchDims::new([64, 2]).block(256).shared_bytes(4096);
/// assert_eq!(dims.grid, Dim3::new(64, 2, 1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchDims {
    /// Groups (CUDA's blocks) along each axis.
    pub grid: Dim3,
    /// Threads in a group. A host group is one call, so there it is always one.
    pub block: Dim3,
    /// Groups in a cluster, on devices that have clusters.
    pub cluster: Option<Dim3>,
    /// Dynamic shared memory per group. `None` takes what the kernel declared.
    pub shared_bytes: Option<usize>,
}

impl LaunchDims {
    /// A grid of groups with one thread each.
    #[inline]
    pub fn new(grid: impl Into<Dim3>) -> Self {
        Self { grid: grid.into(), block: Dim3::ONE, cluster: None, shared_bytes: None }
    }

    /// Sets the threads in a group.
    #[inline]
    #[must_use]
    pub fn block(self, block: impl Into<Dim3>) -> Self {
        Self { block: block.into(), ..self }
    }

    /// Sets the groups in a cluster, which must divide the grid.
    #[inline]
    #[must_use]
    pub fn cluster(self, cluster: impl Into<Dim3>) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    /// Sets the dynamic shared memory per group.
    #[inline]
    #[must_use]
    pub fn shared_bytes(self, bytes: usize) -> Self {
        Self { shared_bytes: Some(bytes), ..self }
    }
}

impl<G: Into<Dim3>> From<G> for LaunchDims {
    #[inline]
    fn from(grid: G) -> Self {
        Self::new(grid)
    }
}
