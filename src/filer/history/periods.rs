//! Sets of moments, as periods that neither overlap nor touch.

use std::ops::Range;

use crate::filer::rows::Stamp;

pub type Period = Range<Stamp>;

/// The end of a version that is still live.
pub const NEVER: Stamp = Stamp(u64::MAX);
pub const ALWAYS: Period = Stamp(0)..NEVER;

pub fn last_moment(period: &Period) -> Stamp {
    Stamp(period.end.0.saturating_sub(1))
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Periods(Vec<Period>);

impl From<Period> for Periods {
    fn from(period: Period) -> Self {
        Self::from_iter([period])
    }
}

impl FromIterator<Period> for Periods {
    fn from_iter<I: IntoIterator<Item = Period>>(periods: I) -> Self {
        Self::overlap(periods, 1)
    }
}

impl Periods {
    /// The moments that lie in at least `depth` of the periods.
    pub fn overlap(periods: impl IntoIterator<Item = Period>, depth: u32) -> Self {
        let periods = periods.into_iter().filter(|period| !period.is_empty());
        let mut edges = Vec::from_iter(periods.flat_map(|period| [(period.start, 1), (period.end, -1)]));
        edges.sort_unstable();
        let (mut found, mut open, mut count) = (Vec::new(), None, 0);
        for edges in edges.chunk_by(|a, b| a.0 == b.0) {
            count += edges.iter().map(|(_, step)| step).sum::<i64>();
            if count >= depth.max(1).into() {
                open.get_or_insert(edges[0].0);
            } else {
                found.extend(open.take().map(|start| start..edges[0].0));
            }
        }
        Self(found)
    }

    pub fn iter(&self) -> impl Iterator<Item = Period> {
        self.0.iter().cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// True if that added any moment.
    pub fn add(&mut self, other: &Self) -> bool {
        let grows = !other.iter().all(|period| self.covers(&period));
        if grows {
            *self = self.iter().chain(other.iter()).collect();
        }
        grows
    }

    pub fn within(&self, period: &Period) -> Self {
        let later = &self.0[self.0.partition_point(|own| own.end <= period.start)..];
        let met = later.iter().take_while(|own| own.start < period.end && !period.is_empty());
        Self(met.map(|own| own.start.max(period.start)..own.end.min(period.end)).collect())
    }

    /// The parts of `period` that this set lacks.
    pub fn gaps(&self, period: &Period) -> Vec<Period> {
        let (mut gaps, mut reached) = (Vec::new(), period.start);
        for own in self.within(period).iter().chain([period.end..period.end]) {
            gaps.extend((reached < own.start).then_some(reached..own.start));
            reached = own.end;
        }
        gaps
    }

    pub fn covers(&self, period: &Period) -> bool {
        self.gaps(period).is_empty()
    }

    pub fn contains(&self, at: Stamp) -> bool {
        self.covers(&(at..at.next()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_agree_with_counting_moments() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut period = || Stamp(random.u64(..20))..Stamp(random.u64(..20));
        for round in 0..500 {
            let (periods, probe, depth) = (Vec::from_iter((0..6).map(|_| period())), period(), round % 3 + 1);
            let set = Periods::overlap(periods.clone(), depth);
            for at in (0..20).map(Stamp) {
                let is_in = periods.iter().filter(|period| period.contains(&at)).count() >= depth as usize;
                assert_eq!(set.contains(at), is_in);
                assert_eq!(set.within(&probe).contains(at), is_in && probe.contains(&at));
                assert_eq!(set.gaps(&probe).iter().any(|gap| gap.contains(&at)), !is_in && probe.contains(&at));
            }
        }
    }
}
