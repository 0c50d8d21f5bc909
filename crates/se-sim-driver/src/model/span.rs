//! The bytes that one side of a copy or a fill touches.

/// `rows` rows of `width` bytes, `pitch` apart. It is not empty, `width <= pitch`, and its end does
/// not overflow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: usize,
    pub pitch: usize,
    pub width: usize,
    pub rows: usize,
}

impl Span {
    pub fn new(start: usize, pitch: usize, width: usize, rows: usize) -> Option<Self> {
        rows.checked_sub(1)?.checked_mul(pitch)?.checked_add(width)?.checked_add(start)?;
        (1..=pitch).contains(&width).then_some(Self { start, pitch, width, rows })
    }

    pub fn row(&self, index: usize) -> usize {
        self.start + index * self.pitch
    }

    pub fn end(&self) -> usize {
        self.row(self.rows - 1) + self.width
    }

    /// Whether a byte is in both. Rows that only interleave do not count.
    pub fn overlaps(&self, other: &Self) -> bool {
        let touches = |start: usize| {
            // The first row of `other` that ends after `start`.
            let past = start.checked_sub(other.start + other.width);
            let index = past.map_or(0, |past| past / other.pitch + 1);
            index < other.rows && other.row(index) < start + self.width
        };
        self.start < other.end()
            && other.start < self.end()
            && (0..self.rows).any(|row| touches(self.row(row)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_overlap_exactly_when_they_share_a_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes =
            |span: Span| (0..span.rows).flat_map(move |i| span.row(i)..span.row(i) + span.width);
        for _ in 0..5000 {
            let [a, b] = [(); 2].map(|()| {
                let pitch = rng.usize(1..9);
                Span::new(rng.usize(..24), pitch, rng.usize(1..=pitch), rng.usize(1..5)).unwrap()
            });
            assert_eq!(a.overlaps(&b), bytes(a).any(|x| bytes(b).any(|y| x == y)), "{a:?} {b:?}");
        }
    }
}
