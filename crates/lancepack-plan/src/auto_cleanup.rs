//! The cleanup that a table's config asks Lance's writers to run now and then.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::Deserialize;

use crate::{Error, KeepOne, Result, Retention};

/// The table's config `lance.auto_cleanup.*`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AutoCleanup {
    /// Which versions expire.
    pub retention: Retention,
    /// The most files to remove in a second.
    pub delete_rate_limit: Option<NonZeroU64>,
    /// The most files to remove at once.
    pub delete_concurrency: Option<NonZeroU64>,
    /// Whether the branches that start from the table are cleaned up with it, each by its own config.
    pub cleans_branches: bool,
}

#[derive(Deserialize)]
struct Policy {
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Rule {
    KeepOne { per_interval: String, older_than: Option<String> },
    RemoveAll { older_than: String },
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok()
}

/// Parses a policy in Lance's JSON into the age at which all versions go, and the rules for younger versions.
fn policy(json: &str) -> Option<(Option<Duration>, Vec<KeepOne>)> {
    let mut removes_all = None;
    let mut keep_one = Vec::new();
    for rule in Some(serde_json::from_str::<Policy>(json).ok()?.rules).filter(|rules| !rules.is_empty())? {
        match rule {
            Rule::RemoveAll { older_than } => removes_all = Some(duration(&older_than)?),
            Rule::KeepOne { per_interval, older_than: None } => {
                keep_one.push(KeepOne::new(duration(&per_interval)?, None))
            }
            Rule::KeepOne { per_interval, older_than: Some(age) } => {
                keep_one.push(KeepOne::new(duration(&per_interval)?, Some(duration(&age)?)));
            }
        }
    }
    Some((removes_all, keep_one))
}

fn read<T>(
    config: &BTreeMap<String, String>,
    name: &str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let option = format!("lance.auto_cleanup.{name}");
    let Some(text) = config.get(&option) else { return Ok(None) };
    parse(text.trim()).map(Some).ok_or_else(|| Error::BadOption { option, value: text.clone(), expected })
}

impl AutoCleanup {
    /// Whether a config turns automatic cleanup on. Lance turns it off by removing the interval, and may leave other
    /// keys behind.
    pub fn is_enabled(config: &BTreeMap<String, String>) -> bool {
        ["interval", "policy_interval"].iter().any(|name| config.contains_key(&format!("lance.auto_cleanup.{name}")))
    }

    /// Reads a table's config. If automatic cleanup is off, the result has no limits.
    pub fn of(config: &BTreeMap<String, String>) -> Result<Self> {
        if !Self::is_enabled(config) {
            return Ok(Self::default());
        }
        let age = |name| read(config, name, "a duration, such as 14days", duration);
        let count = |name| read(config, name, "a whole number above zero", |text| text.parse::<NonZeroU64>().ok());
        let (older_than, keep_one) = match read(config, "policy", "a cleanup policy in Lance's JSON", policy)? {
            Some(policy) => policy,
            None => {
                let start = age("keep_one.older_than")?;
                let rule = age("keep_one.per_interval")?.map(|interval| KeepOne::new(interval, start));
                (age("older_than")?, Vec::from_iter(rule))
            }
        };
        let retain_versions = count("retain_versions")?.map(u64::from);
        Ok(Self {
            retention: Retention { older_than, retain_versions, versions: None, keep_one },
            delete_rate_limit: count("delete_rate_limit")?,
            delete_concurrency: count("delete_concurrency")?,
            cleans_branches: read(config, "referenced_branch", "true or false", |text| text.parse().ok())?
                == Some(true),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retention(pairs: &[(&str, &str)]) -> Result<Retention> {
        let config = pairs.iter().map(|(name, value)| (format!("lance.auto_cleanup.{name}"), (*value).to_owned()));
        AutoCleanup::of(&config.collect()).map(|cleanup| cleanup.retention)
    }

    #[test]
    fn only_an_interval_turns_it_on_and_a_bad_value_is_named() {
        assert!(retention(&[("retain_versions", "3")]).unwrap().is_empty());
        assert_eq!(retention(&[("retain_versions", "3"), ("interval", "20")]).unwrap().retain_versions, Some(3));
        let error = retention(&[("older_than", "soon"), ("interval", "20")]).unwrap_err();
        assert!(error.to_string().contains("lance.auto_cleanup.older_than"));
    }

    #[test]
    fn a_policy_means_the_same_as_its_separate_keys() {
        let json = r#"{"rules": [{"type": "keep_one", "per_interval": "86400s 0us", "older_than": "3days"},
            {"type": "remove_all", "older_than": "30days"}]}"#;
        let keys = [("keep_one.per_interval", "1day"), ("keep_one.older_than", "3d"), ("older_than", "30d")];
        let on = ("policy_interval", "1");
        assert_eq!(retention(&[on, ("policy", json)]).unwrap(), retention(&[&[on], &keys[..]].concat()).unwrap());
        assert!(retention(&[on, ("policy", r#"{"rules": []}"#)]).is_err());
    }
}
