//! The compactor's thread in a mount or a gateway. While nothing is due, it reads the packs' rows now and then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::plan::{Mood, Survey};
use super::{Compactor, NO_HORIZON, Tuning};
use crate::error::{Error, Result};
use crate::filer::Filer;
use crate::reserve::Reserve;

/// The time between looks grows with the number of packs, so that looking never costs much.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// It shrinks while new packs come so fast that they would add this fraction to the volume before the next look.
const GROWTH_PER_LOOK: f64 = 1.0 / 32.0;
const MIN_LOOK_EVERY: Duration = Duration::from_millis(50);
const LOOK_TIME_PER_PACK: Duration = Duration::from_millis(2);
const QUIET_AFTER: Duration = Duration::from_secs(5);
/// Users need the disk most while the caches are cold. So at first, a busy process compacts only to free space.
const WARM_AFTER: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);
const RESERVE_BYTES: u64 = 8 << 20;

pub fn start(filer: &Arc<Filer>) -> Result<()> {
    if !filer.options.maintains {
        return Ok(());
    }
    filer.spawn("compactor", |filer| {
        let progress = ProgressBar::hidden();
        let compactor = Compactor::new(filer, Tuning::default(), &progress, true);
        let mut background =
            Background { reserve: take_reserve(filer), compactor, has_turn: false, began: Instant::now() };
        let (mut wait, mut last_failure) = (LOOK_EVERY, None);
        while filer.pause(wait) {
            match background.step() {
                Ok(next) => (wait, last_failure) = (next, None),
                Err(Error::Interrupted) => wait = LOOK_EVERY,
                Err(error) => {
                    if last_failure.is_none() {
                        log::warn!("compacting, to be tried again: {error}");
                    }
                    let most = if matches!(error, Error::Full(_)) { 4 * LOOK_EVERY } else { MAX_RETRY_AFTER };
                    (wait, last_failure) = ((2 * wait).clamp(LOOK_EVERY, most), Some(error));
                }
            }
            if background.has_turn && !wait.is_zero() {
                background.has_turn = background.compactor.pace.turn.release().is_err();
            }
        }
    })
}

fn take_reserve(filer: &Filer) -> Option<Reserve> {
    Reserve::take(filer.settings.data.local_path()?, RESERVE_BYTES)
}

struct Background<'a> {
    compactor: Compactor<'a>,
    reserve: Option<Reserve>,
    has_turn: bool,
    began: Instant,
}

fn look_every(survey: &Survey) -> Duration {
    let seconds = (GROWTH_PER_LOOK / survey.turnover()).clamp(MIN_LOOK_EVERY.as_secs_f64(), LOOK_EVERY.as_secs_f64());
    Duration::from_secs_f64(seconds) + LOOK_TIME_PER_PACK.saturating_mul(survey.packs.try_into().unwrap_or(u32::MAX))
}

impl Background<'_> {
    /// Does one job if any is due, and returns how long to wait.
    fn step(&mut self) -> Result<Duration> {
        let compactor = &self.compactor;
        let survey = compactor.fresh_survey()?;
        // It looks even when nothing is due, since a look judges the time since the one before.
        let mood = if compactor.pace.quiet_for()? < QUIET_AFTER { Mood::Busy } else { Mood::Quiet };
        let can_spare_disk = mood == Mood::Quiet || self.began.elapsed() >= WARM_AFTER;
        let upkeep = || survey.audit_job().or_else(|| survey.order_job(mood)).filter(|_| can_spare_disk);
        let Some(job) = survey.garbage_job(mood).or_else(upkeep) else {
            self.reserve = self.reserve.take().or_else(|| take_reserve(compactor.filer));
            return Ok(look_every(&survey));
        };
        if survey.cramped {
            self.reserve = None;
        }
        if !std::mem::replace(&mut self.has_turn, true) {
            // Another compactor may have been at work since the survey.
            return compactor.pace.begin().map(|()| Duration::ZERO);
        }
        compactor.pace.begin()?;
        compactor.pace.hurried.set(survey.is_pressing() && survey.garbage_job(mood).is_some());
        compactor.yield_at.set(Some(Instant::now() + look_every(&survey)));
        let result = compactor.run(&job);
        if matches!(result, Err(Error::Io(_))) {
            compactor.trouble.inquire(&compactor.filer.packs);
        }
        result.map(|()| Duration::ZERO)
    }
}

impl Compactor<'_> {
    fn fresh_survey(&self) -> Result<Survey> {
        // The counts only advise, and the thread that records them regularly reports a failure.
        let _ = self.filer.record_freed();
        self.survey(NO_HORIZON)
    }

    /// Whether reordering must make way for garbage that cannot wait.
    pub(super) fn must_yield(&self) -> Result<bool> {
        if self.yield_at.get().is_none_or(|at| Instant::now() < at) {
            return Ok(false);
        }
        let survey = self.fresh_survey()?;
        self.yield_at.set(Some(Instant::now() + look_every(&survey)));
        self.pace.hurried.set(survey.is_pressing() && survey.garbage_job(Mood::Busy).is_some());
        Ok(self.pace.hurried.get())
    }
}
