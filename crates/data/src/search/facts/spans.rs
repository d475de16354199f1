//! The parts of a text that are taken.

use std::ops::Range;

/// Ranges that do not overlap, in order.
pub(super) struct Spans(Vec<Range<usize>>);

impl Spans {
    pub fn of<'a>(ranges: impl Iterator<Item = &'a Range<usize>>) -> Self {
        let mut ranges: Vec<_> = ranges.cloned().collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let joins = later.start < earlier.end;
            earlier.end = if joins { earlier.end.max(later.end) } else { earlier.end };
            joins
        });
        Self(ranges)
    }

    fn within(&self, range: &Range<usize>) -> impl Iterator<Item = &Range<usize>> {
        let (first, end) = (self.0.partition_point(|span| span.end <= range.start), range.end);
        self.0[first..].iter().take_while(move |span| span.start < end)
    }

    pub fn overlaps(&self, range: &Range<usize>) -> bool {
        self.within(range).next().is_some()
    }

    /// The pieces of `range` before, between and after the spans, empty ones too.
    pub fn gaps(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let mut from = range.start;
        let mut gaps: Vec<_> = self
            .within(&range)
            .map(|span| {
                let start = std::mem::replace(&mut from, span.end.min(range.end));
                start..span.start.max(start)
            })
            .collect();
        gaps.push(from..range.end);
        gaps
    }
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
