//! Which tables of a database to act on.

use glob::Pattern;

use crate::Result;

/// Which tables of a database to act on. The default is all of them, each on its main branch.
///
/// A pattern such as `logs_*` is tried on a table's path from the database, on its name with and without its namespaces,
/// and on each of those namespaces.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// A table must match one of these patterns, if there are any.
    pub include: Vec<String>,
    /// It must match none of these.
    pub exclude: Vec<String>,
    /// Acts on this branch of each table, and passes over the tables that do not have it.
    pub branch: Option<String>,
}

impl Selection {
    /// Whether the patterns choose the table at `path` from its database. It fails if one is no pattern.
    pub(crate) fn includes(&self, path: &str) -> Result<bool> {
        let names = names_of(path);
        let is_included = matches_any("include", &self.include, &names)? || self.include.is_empty();
        Ok(!matches_any("exclude", &self.exclude, &names)? && is_included)
    }
}

fn matches_any(option: &str, patterns: &[String], names: &[String]) -> Result<bool> {
    let mut has_match = false;
    for text in patterns {
        let expected = "a pattern, such as logs_*";
        let pattern = Pattern::new(text.trim().trim_start_matches("./").trim_end_matches('/'))
            .map_err(|_| lancepack_plan::Error::BadOption { option: option.into(), value: text.clone(), expected })?;
        has_match |= names.iter().any(|name| pattern.matches(name));
    }
    Ok(has_match)
}

/// All that a user may call a table. LanceDB keeps the table `b` of the namespace `a` in a directory such as `2447ef89_a$b`.
fn names_of(path: &str) -> Vec<String> {
    let (directories, own) = path.rsplit_once('/').unwrap_or(("", path));
    let is_hash = |start: &str| start.len() == 8 && start.bytes().all(|byte| byte.is_ascii_hexdigit());
    let unhashed = own.split_once('_').filter(|(start, _)| is_hash(start)).map_or(own, |(_, rest)| rest);
    let name = own.strip_suffix(".lance").unwrap_or(unhashed);
    let parts = Vec::from_iter(directories.split('/').chain(name.split('$')).filter(|part| !part.is_empty()));
    let namespaces = (1..=parts.len()).flat_map(|length| ["/", "$"].map(|separator| parts[..length].join(separator)));
    namespaces.chain([path, own].iter().chain(&parts).map(|&name| name.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_goes_by_every_name_that_its_users_know() {
        let includes = |pattern: &str, path| {
            Selection { include: vec![pattern.to_owned()], ..Default::default() }.includes(path).unwrap()
        };
        for pattern in ["logs", "logs.lance", "team/logs", "./team/logs.lance/", "team", "team/*", "lo*"] {
            assert!(includes(pattern, "team/logs.lance") && !includes(pattern, "other/blogs.lance"), "{pattern}");
        }
        for pattern in ["logs", "team$logs", "team/logs", "team", "2447ef89_*"] {
            assert!(includes(pattern, "2447ef89_team$logs"), "{pattern}");
        }
        assert!(!includes("events", "20260101_events.lance"));
    }
}
