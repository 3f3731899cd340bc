//! Which tables of a database to act on.

use glob::{MatchOptions, Pattern};
use lancepack_store::Store;

use super::Member;
use crate::{Error, Result};

/// Which tables of a database to act on. The default is all of them, each on its main branch.
///
/// A pattern such as `logs_*` is tried on a table's path from the database, on each of its names with and without its
/// namespaces, and on each of those namespaces. A pattern may also be a table's path or URI, or a list with commas.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Selection {
    /// A table must match one of these patterns, if there are any.
    pub include: Vec<String>,
    /// A table must match none of these patterns, in any letter case.
    pub exclude: Vec<String>,
    /// Acts on this branch of each table, and passes over the tables that do not have it.
    pub branch: Option<String>,
}

/// The patterns of a [`Selection`], as they apply to one database.
pub(crate) struct Patterns {
    include: Vec<TypedPattern>,
    exclude: Vec<TypedPattern>,
}

/// One pattern as it was typed, and what it may mean.
struct TypedPattern {
    text: String,
    whole: Meanings,
    /// The pattern's items, in case the user typed a list.
    items: Vec<Meanings>,
}

struct Meanings {
    globs: Vec<Pattern>,
    /// The pattern read as a path: absolute, and with its links resolved.
    location: Option<String>,
    has_wildcard: bool,
}

impl Selection {
    /// Whether patterns choose among tables, so that a location means a database even if it is a table too.
    pub fn has_patterns(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    /// Parses the patterns for the tables in a directory, or in none. Fails if any is malformed.
    pub(crate) fn patterns(&self, database: Option<&Store>) -> Result<Patterns> {
        let read = |option, texts: &[String]| {
            texts.iter().map(|text| TypedPattern::read(option, text, database)).collect::<Result<_>>()
        };
        Ok(Patterns { include: read("include", &self.include)?, exclude: read("exclude", &self.exclude)? })
    }
}

impl Patterns {
    pub(crate) fn choose(&self, member: &Member) -> bool {
        let matches = |patterns: &[TypedPattern], is_exact| {
            let mut meanings = patterns.iter().flat_map(|each| each.items.iter().chain([&each.whole]));
            meanings.any(|each| each.fit(member, is_exact))
        };
        (self.include.is_empty() || matches(&self.include, true)) && !matches(&self.exclude, false)
    }

    /// Fails if a name to exclude matches no table. Such a name is mistyped, and the table that was meant would lose
    /// its history.
    pub(crate) fn check_exclusions(&self, database: &str, members: &[Member]) -> Result<()> {
        const TABLES_SHOWN: usize = 20;
        let fits_any = |meanings: &Meanings| members.iter().any(|member| meanings.fit(member, false));
        let is_understood = |pattern: &&TypedPattern| {
            fits_any(&pattern.whole) || pattern.items.iter().all(|item| item.has_wildcard || fits_any(item))
        };
        let Some(pattern) = self.exclude.iter().find(|pattern| !is_understood(pattern)) else { return Ok(()) };
        let mut tables = Vec::from_iter(members.iter().take(TABLES_SHOWN).map(|member| member.name.clone()));
        tables.extend((members.len() > TABLES_SHOWN).then(|| "and more".to_owned()));
        Err(Error::NothingExcluded { uri: database.to_owned(), pattern: pattern.text.clone(), tables })
    }
}

impl TypedPattern {
    fn read(option: &str, text: &str, database: Option<&Store>) -> Result<Self> {
        let expected = "a pattern, such as logs_*";
        let bad = || lancepack_plan::Error::BadOption { option: option.into(), value: text.to_owned(), expected };
        let whole = Meanings::of(text, database).ok_or_else(bad)?;
        let items = text.split(|c: char| c.is_whitespace() || ",;|".contains(c)).filter(|item| !item.is_empty());
        Ok(Self {
            text: text.to_owned(),
            whole,
            items: items.filter_map(|item| Meanings::of(item, database)).collect(),
        })
    }
}

impl Meanings {
    fn of(text: &str, database: Option<&Store>) -> Option<Self> {
        // A service's unit file and a Windows shell pass quotes on.
        let text = lancepack_store::with_slashes(text.trim()).replace('"', "");
        let text = text.trim_matches('\'');
        let name = text.trim_start_matches("./").trim_end_matches('/');
        let root = database.map(|database| database.name_of("")).unwrap_or_default();
        let database = database.filter(|database| text.contains("://") || database.is_local());
        let location = database.and_then(|database| database.open_other(text).ok()).map(|location| location.name());
        // A path may start anywhere above the database, as `lancedb/logs` does.
        let starts = root.match_indices('/').map(|(slash, _)| &root[slash + 1..]).chain([&*root]);
        let inside = starts.filter_map(|start| name.strip_prefix(start));
        let texts = inside.chain(location.as_ref().and_then(|location| location.strip_prefix(&root)));
        let mut globs = vec![Pattern::new(name).ok()?];
        // A table's own name may have brackets.
        globs.extend(
            texts.flat_map(|text| [text.to_owned(), Pattern::escape(text)]).filter_map(|text| Pattern::new(&text).ok()),
        );
        Some(Self { globs, location, has_wildcard: text.replace("?ddbTableName=", "").contains(['*', '?']) })
    }

    fn fit(&self, member: &Member, is_case_sensitive: bool) -> bool {
        let fits = |glob: &Pattern, name: &str| match is_case_sensitive {
            true => glob.matches(name),
            // The `glob` crate ignores the case of ASCII letters only.
            false => {
                glob.matches_with(name, MatchOptions::default()) || glob.as_str().to_lowercase() == name.to_lowercase()
            }
        };
        let is_at_location = member.store().is_some_and(|store| self.location == Some(store.name()));
        is_at_location
            || names_of(member).iter().any(|name| self.globs.iter().any(|glob| fits(glob, &name.replace('"', ""))))
    }
}

/// All that a user may call a table.
fn names_of(member: &Member) -> Vec<String> {
    let mut names = vec![member.name.clone()];
    for path in &member.paths {
        let (directories, own) = path.rsplit_once('/').unwrap_or(("", path));
        // Without a catalogue, a directory such as `2447ef89_a$b` is taken for table `b` of namespace `a`.
        let is_hash = |start: &str| start.len() == 8 && start.bytes().all(|byte| byte.is_ascii_hexdigit());
        let unhashed = own.split_once('_').filter(|(start, _)| is_hash(start)).map_or(own, |(_, rest)| rest);
        let guessed = Some(own.strip_suffix(".lance").unwrap_or(unhashed).split('$')).filter(|_| member.ids.is_empty());
        names.extend(with_namespaces(directories.split('/').chain(guessed.into_iter().flatten())));
        names.extend([path.clone(), own.to_owned()]);
    }
    names.extend(member.ids.iter().flat_map(|id| with_namespaces(id.iter().map(String::as_str))));
    names
}

/// Each of `parts` alone, and together with the parts before it.
fn with_namespaces<'a>(parts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
    let joined = (1..=parts.len()).flat_map(|length| ["/", "$", "."].map(|separator| parts[..length].join(separator)));
    joined.chain(parts.iter().map(|&part| part.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn database() -> Store {
        Store::open("/no such/db", &Default::default()).unwrap()
    }

    fn member(path: &str) -> Member {
        let (name, address) = (path.to_owned(), Some(database().child(path).unwrap().into()));
        Member { paths: vec![name.clone()], name, ids: Vec::new(), address, failure: None, goes_by_name: false }
    }

    #[test]
    fn an_exclusion_is_honoured_as_people_type_it_or_refused() {
        let members = ["audit.lance", "billing.lance", "Zürich [1].lance"].map(member);
        let chosen = |pattern: &str| {
            let patterns =
                Selection { exclude: vec![pattern.to_owned()], ..Default::default() }.patterns(Some(&database()))?;
            patterns.check_exclusions("db", &members).map(|()| members.each_ref().map(|each| patterns.choose(each)))
        };
        let paths = ["/no such/db/audit.lance/", "file:///no%20such/db/audit", "db/audit.lance", "/no such/db/au*"];
        for pattern in paths.into_iter().chain(["AUDIT", "Aud*", "'audit'", "audit,tmp_*", "tmp_* audit"]) {
            assert_eq!(chosen(pattern).unwrap(), [false, true, true], "{pattern}");
        }
        assert_eq!(chosen("audit, billing").unwrap(), [false, false, true]);
        assert_eq!(chosen("ZÜRICH [1]").unwrap(), [true, true, false]);
        assert_eq!(chosen("tmp_*").unwrap(), [true; 3]);
        for pattern in ["audti", "audit,biling", "/elsewhere/audit.lance", "{audit,billing}"] {
            assert!(matches!(chosen(pattern), Err(Error::NothingExcluded { .. })), "{pattern}");
        }
    }

    #[test]
    fn a_table_goes_by_every_name_that_its_users_know() {
        let includes = |pattern: &str, path| {
            let selection = Selection { include: vec![pattern.to_owned()], ..Default::default() };
            selection.patterns(Some(&database())).unwrap().choose(&member(path))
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
