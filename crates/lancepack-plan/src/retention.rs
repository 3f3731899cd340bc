//! Which versions have expired.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use lancepack_table::Version;

use crate::{Error, Result};

const DEFAULT_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Lance looks for the latest version by counting up from a hint that may be stale, and stops at a gap. So gaps are
/// made only this far behind.
const LEAST_THINNED_AGE: Duration = Duration::from_secs(2 * 24 * 3600);

/// A rule that thins old history out instead of removing it: of the versions in each interval, the newest stays.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct KeepOne {
    /// The length of the intervals, which are counted from 1970 in UTC.
    pub per_interval: Duration,
    /// The rule applies to versions that are this much older than the latest. The age must be two days or more.
    pub older_than: Duration,
}

impl KeepOne {
    /// A rule for the given interval. Without an age, the rule applies after two days.
    pub fn new(per_interval: Duration, older_than: Option<Duration>) -> Self {
        Self { per_interval, older_than: older_than.unwrap_or(LEAST_THINNED_AGE) }
    }
}

/// The limits past which a version expires. A version must be past every given limit. The latest version never expires.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Retention {
    /// The version must have been replaced by the next version this long ago, unless a rule of `keep_one` removes it
    /// sooner. With no limit at all, that is seven days.
    pub older_than: Option<Duration>,
    /// The version must not be among this many latest versions.
    pub retain_versions: Option<u64>,
    /// The version must be one of these.
    pub versions: Option<BTreeSet<Version>>,
    /// A version follows the rule with the highest age that it has reached.
    pub keep_one: Vec<KeepOne>,
}

impl Retention {
    /// Fails if a limit or a rule is impossible.
    pub fn check(&self) -> Result<()> {
        if self.retain_versions == Some(0) {
            return Err(Error::BadOption {
                option: "retain_versions".into(),
                value: "0".into(),
                expected: "above zero",
            });
        }
        let bad = |value, expected| {
            let value = humantime::format_duration(value).to_string();
            Err(Error::BadOption { option: "keep_one".into(), value, expected })
        };
        match self.keep_one.iter().find(|rule| rule.per_interval.is_zero() || rule.older_than < LEAST_THINNED_AGE) {
            Some(rule) if rule.per_interval.is_zero() => bad(rule.per_interval, "an interval above zero"),
            Some(rule) => bad(rule.older_than, "for versions that are at least two days old"),
            None => Ok(()),
        }
    }

    /// Whether no limit is given.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The versions that expire if they are old enough. `versions` must ascend.
    ///
    /// A version after `latest` was committed while we looked, or is detached, and is neither counted nor returned.
    pub fn candidates(&self, versions: &[Version], latest: Version) -> Vec<Version> {
        let retained = usize::try_from(self.retain_versions.unwrap_or(1).max(1)).unwrap_or(usize::MAX);
        let up_to_latest = versions.partition_point(|version| *version <= latest);
        let oldest = versions[..up_to_latest.saturating_sub(retained)].iter().copied();
        oldest.filter(|version| self.versions.as_ref().is_none_or(|named| named.contains(version))).collect()
    }

    /// The age at which every candidate expires, if there is one.
    fn least_age(&self) -> Option<Duration> {
        match self.older_than {
            None if self.is_empty() => Some(DEFAULT_AGE),
            None if self.keep_one.is_empty() => Some(Duration::ZERO),
            given => given,
        }
    }

    /// Whether the age of a version matters, so that its manifest has to be read.
    pub fn has_age_limit(&self) -> bool {
        self.least_age() != Some(Duration::ZERO)
    }

    /// Whether a version is past the limit on age. A version with no time, or with a future time, is not.
    ///
    /// Readers open a version for as long as it is the latest, so its age counts from when the next one replaced it.
    pub fn is_old_enough(&self, replaced_at: Option<SystemTime>, now: SystemTime) -> bool {
        let age = replaced_at.and_then(|time| now.duration_since(time).ok());
        !self.has_age_limit() || age.zip(self.least_age()).is_some_and(|(age, least)| age >= least)
    }

    /// The candidates that are old enough or that a rule thins out. `candidates` must ascend, and each comes with the
    /// time from its commit to its replacement.
    pub fn thin(
        &self,
        candidates: &[(Version, Range<SystemTime>)],
        latest_at: SystemTime,
        now: SystemTime,
    ) -> Vec<Version> {
        let mut expired = Vec::new();
        let mut newest = BTreeMap::new();
        for &(version, Range { start: time, end: replaced_at }) in candidates {
            let age = latest_at.min(now).duration_since(time).unwrap_or_default();
            let rule = self.keep_one.iter().filter(|rule| age > rule.older_than).max_by_key(|rule| rule.older_than);
            if self.is_old_enough(Some(replaced_at), now) {
                expired.push(version);
            } else if let Some((rule, since_epoch)) = rule.zip(time.duration_since(SystemTime::UNIX_EPOCH).ok()) {
                let interval = (rule.older_than, since_epoch.as_nanos() / rule.per_interval.as_nanos().max(1));
                if let Some(other) = newest.insert(interval, (time, version)) {
                    newest.insert(interval, other.max((time, version)));
                    expired.push(other.min((time, version)).1);
                }
            }
        }
        expired.sort_unstable();
        expired
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hours(count: u64) -> Duration {
        Duration::from_secs(count * 3600)
    }

    fn latest(retain_versions: Option<u64>) -> Retention {
        Retention { retain_versions, ..Default::default() }
    }

    #[test]
    fn the_default_age_applies_only_where_there_is_no_limit_at_all() {
        let committed_at = Some(SystemTime::UNIX_EPOCH);
        let after_days = |days: u32| SystemTime::UNIX_EPOCH + DEFAULT_AGE / 7 * days;
        assert!(!latest(None).is_old_enough(committed_at, after_days(6)));
        assert!(latest(None).is_old_enough(committed_at, after_days(7)));
        assert!(latest(Some(3)).is_old_enough(committed_at, after_days(0)));
        for unknown_age in [None, Some(after_days(100))] {
            assert!(!latest(None).is_old_enough(unknown_age, after_days(50)));
        }
    }

    #[test]
    fn each_rule_keeps_the_newest_version_of_each_of_its_intervals() {
        let at = |hour| SystemTime::UNIX_EPOCH + hours(hour);
        let history = Vec::from_iter((0..240).step_by(6).map(|hour| (Version(hour), at(hour)..at(hour + 6))));
        let keep_one = vec![KeepOne::new(hours(12), None), KeepOne::new(hours(48), Some(hours(96)))];
        let kept = |older_than| {
            let retention = Retention { older_than, keep_one: keep_one.clone(), ..Default::default() };
            let expired = retention.thin(&history, at(240), at(250));
            Vec::from_iter(
                history.iter().map(|(version, _)| version.0).filter(|hour| !expired.contains(&Version(*hour))),
            )
        };
        let recent = Vec::from_iter((192..240).step_by(6));
        assert_eq!(kept(None), [&[42, 90, 138, 150, 162, 174, 186], &recent[..]].concat());
        assert_eq!(kept(Some(hours(100))), [&[150, 162, 174, 186], &recent[..]].concat());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_latest_versions_are_never_candidates(
            numbers in prop::collection::btree_set(1..60u64, 1..20),
            newest: prop::sample::Index,
            retain_versions in prop::option::of(0..25u64),
        ) {
            let versions: Vec<_> = numbers.into_iter().map(Version).collect();
            let position = newest.index(versions.len());
            let candidates = latest(retain_versions).candidates(&versions, versions[position]);
            let retained = (retain_versions.unwrap_or(1).max(1) as usize).min(position + 1);
            prop_assert_eq!(candidates, &versions[..position + 1 - retained]);
        }
    }
}
