//! Spreads a computation over threads.

/// How many threads a long computation may use, how it learns that it should stop, and whom it tells how far it is.
#[derive(Clone, Copy)]
pub struct Threads<'a> {
    count: usize,
    should_stop: &'a (dyn Fn() -> bool + Sync),
    report: &'a (dyn Fn(f64) + Sync),
    /// How much of the whole the present computation is.
    share: f64,
}

impl<'a> Threads<'a> {
    /// Up to `count` threads, which never stop early.
    pub fn new(count: usize) -> Self {
        Self { count: count.max(1), should_stop: &|| false, report: &|_| {}, share: 1.0 }
    }

    /// Makes computations return soon after `should_stop` says so. Their results are then unfinished.
    #[must_use]
    pub fn stopping_when(self, should_stop: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { should_stop, ..self }
    }

    /// Makes computations call `report` with each further share of their work that they have done. The shares add up to
    /// about one, or to less if a computation ends early.
    #[must_use]
    pub fn reporting_to(self, report: &'a (dyn Fn(f64) + Sync)) -> Self {
        Self { report, ..self }
    }

    /// These threads, for a computation that is only `share` of the work.
    #[must_use]
    pub fn for_share(self, share: f64) -> Self {
        Self { share: self.share * share, ..self }
    }

    pub(crate) fn advance(self, share: f64) {
        (self.report)(self.share * share);
    }

    pub(crate) fn should_stop(self) -> bool {
        (self.should_stop)()
    }

    pub(crate) fn alone(self) -> Self {
        Self { count: 1, ..self }
    }

    /// Cuts `items` into a share for each thread, in multiples of `unit`, and joins the results in order.
    pub(crate) fn map<T: Sync, R: Send>(self, items: &[T], unit: usize, job: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
        let mut shares = items.chunks(items.len().div_ceil(unit).div_ceil(self.count).max(1) * unit);
        let Some(own) = shares.next() else { return Vec::new() };
        std::thread::scope(|scope| {
            let others: Vec<_> = shares.map(|share| scope.spawn(|| job(share))).collect();
            let mut results = job(own);
            for other in others {
                results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        })
    }
}
