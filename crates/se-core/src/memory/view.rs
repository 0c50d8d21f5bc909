//! Borrowed ranges of buffers.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use super::element_size;
use crate::track::usage::{Access, Usage};
use crate::{DeviceAddress, Element, OnDevice, Result, Space, ensure, error};

/// A range of bytes and the record that tracks it.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub address: usize,
    pub bytes: usize,
    pub usage: Option<&'a Usage>,
    /// Whether the range is all that the record covers.
    pub whole: bool,
    /// That of its elements, which a recording cannot tell from a placeholder's address.
    pub alignment: u8,
}

impl<'a> Span<'a> {
    pub fn untracked(range: DeviceAddress) -> Self {
        Self { address: range.start, bytes: range.bytes, usage: None, whole: false, alignment: 1 }
    }

    #[inline]
    pub fn range(self) -> DeviceAddress {
        DeviceAddress::new(self.address, self.bytes)
    }

    /// The access of a fill, upload or copy that writes every byte of this range.
    pub fn replacing(self) -> Access {
        if self.whole { Access::Overwrite } else { Access::Write }
    }

    /// Notes that this thread has written every byte of this range, which cures poison if it is whole.
    pub fn replaced(self) {
        if let Some(usage) = self.usage.filter(|_| self.whole) {
            usage.forget_writes();
        }
    }

    /// The access of one step of several that together write every byte.
    pub fn replacing_in_steps(self, last: bool) -> Access {
        if self.whole && !last { Access::Scribble } else { self.replacing() }
    }

    /// This range as a command's use, unless it is untracked.
    #[inline]
    pub fn used(self, access: Access) -> Option<(&'a Usage, Access)> {
        Some((self.usage?, access))
    }
}

/// Resolves `range` against a length.
pub(crate) fn checked_range(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    // In 128 bits an inclusive bound cannot overflow.
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => len as u128,
    };
    let fits = start <= end && end <= len as u128;
    ensure!(fits, InvalidArgument, "the range {start}..{end} does not fit a length of {len}");
    Ok(start as usize..end as usize)
}

/// Checks that a range of bytes holds whole, aligned `U`s.
pub(super) fn check_cast<U: Element>(address: usize, bytes: usize) -> Result<()> {
    let (name, size, align) = (std::any::type_name::<U>(), element_size::<U>(), align_of::<U>());
    if !bytes.is_multiple_of(size) {
        return Err(error!(
            InvalidArgument,
            "{bytes} bytes are not a whole number of {name} ({size} bytes each)"
        ));
    }
    let offset = address % align;
    ensure!(
        offset == 0,
        InvalidArgument,
        "{name} must be aligned to {align} bytes, and the range starts {offset} past that"
    );
    Ok(())
}

/// A range of a [`Buffer`](crate::Buffer) to read. Views may overlap. `&buffer` converts into one.
///
/// Using a view counts as a use of its whole buffer. For parts that streams use independently, see
/// [`Buffer::split`](crate::Buffer::split).
///
/// ```
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let buffer = stream.upload(&[1u16, 2, 3, 4])?;
/// assert_eq!(stream.download(buffer.slice(1..3)?)?, [2, 3]);
/// assert_eq!(buffer.view().cast::<u8>()?.len(), 8);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct View<'a, T, S = OnDevice> {
    pub(crate) span: Span<'a>,
    marker: PhantomData<(&'a [T], S)>,
}

impl<'a, T: Element, S: Space> View<'a, T, S> {
    #[inline]
    pub(crate) fn from_span(span: Span<'a>) -> Self {
        Self { span: Span { alignment: align_of::<T>() as u8, ..span }, marker: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.bytes / element_size::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.bytes == 0
    }

    /// The range, untracked.
    #[inline]
    pub fn address(&self) -> DeviceAddress {
        self.span.share();
        self.span.range()
    }

    /// Part of this view, in elements.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = checked_range(range, self.len())?;
        let Span { address, bytes: all, whole, .. } = self.span;
        let (address, bytes) =
            (address + range.start * size_of::<T>(), range.len() * size_of::<T>());
        Ok(Self::from_span(Span { address, bytes, whole: whole && bytes == all, ..self.span }))
    }

    /// The same bytes as another type. It fails unless they are whole, aligned `U`s.
    pub fn cast<U: Element>(self) -> Result<View<'a, U, S>> {
        check_cast::<U>(self.span.address, self.span.bytes)?;
        Ok(View::from_span(self.span))
    }

    /// Allows a write through a shared borrow, as for an in-place operation on a tensor behind an
    /// `Arc`. The write is tracked like any other.
    ///
    /// # Safety
    ///
    /// During each call that is given the result, no other thread is in a call on these bytes, and
    /// no slice of them is borrowed. Only a foreign kernel that allows for it may be given the same
    /// bytes twice.
    #[inline]
    pub unsafe fn assume_mut(self) -> ViewMut<'a, T, S> {
        self.span.share();
        ViewMut(self)
    }
}

impl<T, S> Clone for View<'_, T, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S> Copy for View<'_, T, S> {}

impl<T, S> fmt::Debug for View<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Span { address, bytes, .. } = self.span;
        write!(f, "View<{}>({bytes} bytes at {address:#x})", std::any::type_name::<T>())
    }
}

/// A range of a [`Buffer`](crate::Buffer) to write. `&mut buffer` converts into one, and so does
/// `&mut view`, which lets a view be used more than once.
///
/// ```
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let mut buffer = stream.upload(&[1u16, 2, 0, 0])?;
/// let (front, back) = buffer.view_mut().split_at(2)?;
/// stream.copy(&front, back)?;
/// assert_eq!(stream.download(&buffer)?, [1, 2, 1, 2]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct ViewMut<'a, T, S = OnDevice>(pub(crate) View<'a, T, S>);

impl<'a, T: Element, S: Space> ViewMut<'a, T, S> {
    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The range, untracked.
    pub fn address(&self) -> DeviceAddress {
        self.0.address()
    }

    /// This range, to read.
    #[inline]
    pub fn view(&self) -> View<'_, T, S> {
        self.0
    }

    /// This range for a shorter time, after which `self` can be used again.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_, T, S> {
        ViewMut(self.0)
    }

    /// Part of this view, in elements.
    #[inline]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// The same bytes as another type. It fails unless they are whole, aligned `U`s.
    pub fn cast<U: Element>(self) -> Result<ViewMut<'a, U, S>> {
        self.0.cast().map(ViewMut)
    }

    /// The elements before `at`, and the rest.
    pub fn split_at(self, at: usize) -> Result<(Self, Self)> {
        self.0.span.share();
        Ok((Self(self.0.slice(..at)?), Self(self.0.slice(at..)?)))
    }

    /// A view of each range, in the order given. It fails if any two overlap.
    pub fn disjoint(self, ranges: &[Range<usize>]) -> Result<Vec<Self>> {
        self.0.span.share();
        let views = ranges.iter().map(|range| self.0.slice(range.clone()).map(Self));
        let views = views.collect::<Result<_>>()?;
        let mut sorted: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).collect();
        sorted.sort_unstable_by_key(|range| range.start);
        for [first, second] in sorted.array_windows() {
            ensure!(
                first.end <= second.start,
                InvalidArgument,
                "the ranges {first:?} and {second:?} overlap"
            );
        }
        Ok(views)
    }
}

impl<T, S> fmt::Debug for ViewMut<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ViewMut").field(&self.0).finish()
    }
}

impl<'a, T: Element, S: Space> From<&'a View<'_, T, S>> for View<'a, T, S> {
    #[inline]
    fn from(view: &'a View<'_, T, S>) -> Self {
        *view
    }
}

impl<'a, T: Element, S: Space> From<&'a ViewMut<'_, T, S>> for View<'a, T, S> {
    #[inline]
    fn from(view: &'a ViewMut<'_, T, S>) -> Self {
        view.view()
    }
}

impl<'a, T: Element, S: Space> From<&'a mut ViewMut<'_, T, S>> for ViewMut<'a, T, S> {
    #[inline]
    fn from(view: &'a mut ViewMut<'_, T, S>) -> Self {
        view.reborrow()
    }
}
