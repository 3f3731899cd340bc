//! Which versions have expired.

use std::time::{Duration, SystemTime};

use lancepack_table::Version;

const DEFAULT_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

/// The limits past which a version expires. The latest version never does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    least_age: Duration,
    retained_versions: usize,
}

impl Retention {
    /// With both limits a version must be past both. With neither, it must be seven days old.
    pub fn new(older_than: Option<Duration>, retain_versions: Option<u64>) -> Self {
        Self {
            least_age: older_than.unwrap_or(if retain_versions.is_some() { Duration::ZERO } else { DEFAULT_AGE }),
            retained_versions: usize::try_from(retain_versions.unwrap_or(1).max(1)).unwrap_or(usize::MAX),
        }
    }

    /// The oldest of the ascending `versions`, which expire if they are [old enough](Self::is_old_enough).
    ///
    /// A version after `latest` was committed while we looked, or is detached, and is neither counted nor returned.
    pub fn candidates(self, versions: &[Version], latest: Version) -> &[Version] {
        let up_to_latest = versions.partition_point(|version| *version <= latest);
        &versions[..up_to_latest.saturating_sub(self.retained_versions)]
    }

    /// Whether the age of a version matters, so that its manifest has to be read.
    pub fn has_age_limit(self) -> bool {
        !self.least_age.is_zero()
    }

    /// Whether a version is past the limit on age. One with no time, or with a time in the future, is not.
    pub fn is_old_enough(self, committed_at: Option<SystemTime>, now: SystemTime) -> bool {
        let age = committed_at.and_then(|time| now.duration_since(time).ok());
        !self.has_age_limit() || age.is_some_and(|age| age >= self.least_age)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_default_age_applies_only_where_there_is_no_limit_at_all() {
        let committed_at = Some(SystemTime::UNIX_EPOCH);
        let after_days = |days: u32| SystemTime::UNIX_EPOCH + DEFAULT_AGE / 7 * days;
        assert!(!Retention::new(None, None).is_old_enough(committed_at, after_days(6)));
        assert!(Retention::new(None, None).is_old_enough(committed_at, after_days(7)));
        assert!(Retention::new(None, Some(3)).is_old_enough(committed_at, after_days(0)));
        for unknown_age in [None, Some(after_days(100))] {
            assert!(!Retention::new(None, None).is_old_enough(unknown_age, after_days(50)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_latest_versions_are_never_candidates(
            numbers in prop::collection::btree_set(1..60u64, 1..20),
            latest: prop::sample::Index,
            retain_versions in prop::option::of(0..25u64),
        ) {
            let versions: Vec<_> = numbers.into_iter().map(Version).collect();
            let position = latest.index(versions.len());
            let candidates = Retention::new(None, retain_versions).candidates(&versions, versions[position]);
            let retained = (retain_versions.unwrap_or(1).max(1) as usize).min(position + 1);
            prop_assert_eq!(candidates, &versions[..position + 1 - retained]);
        }
    }
}
