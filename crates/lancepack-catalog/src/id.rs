//! The name of a table in a namespace, and how people write it.

use std::fmt;

/// A name with more dots than this is only read with every dot as a separator.
const MOST_DOUBTED_DOTS: usize = 5;

/// The names of a table's namespaces, outermost first, and then its own. It is written as `team.docs`. A name with a
/// dot in it goes in double quotes, as in SQL: `team."v1.2"`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, derive_more::Deref)]
pub struct TableId(pub Vec<String>);

impl TableId {
    /// The id with every name in quotes, which can be read in only one way.
    pub fn quoted(&self) -> String {
        Vec::from_iter(self.0.iter().map(|name| quote(name))).join(".")
    }

    pub(crate) fn child(&self, name: String) -> Self {
        Self([&self.0[..], &[name]].concat())
    }

    /// The ids that a user may mean by `text`, the likeliest first. Without quotes, any dot may be a part of a name.
    pub(crate) fn readings(text: &str) -> Vec<Self> {
        if let Some(exact) = parse_quoted(text) {
            return vec![exact];
        }
        let words = Vec::from_iter(text.split('.'));
        let doubted = Some(words.len() - 1).filter(|dots| *dots <= MOST_DOUBTED_DOTS).unwrap_or(0);
        let joining = |dots: u32| {
            let mut names = vec![words[0].to_owned()];
            for (dot, word) in words[1..].iter().enumerate() {
                match names.last_mut().filter(|_| dot < doubted && dots >> (doubted - 1 - dot) & 1 == 1) {
                    Some(name) => name.extend([".", word]),
                    None => names.push((*word).to_owned()),
                }
            }
            Self(names)
        };
        let mut readings = Vec::from_iter((0..1 << doubted).map(joining));
        // Lance's own messages join the names with `$`.
        readings.extend(text.contains('$').then(|| Self(text.split('$').map(str::to_owned).collect())));
        readings.retain(|id| id.iter().all(|name| !name.is_empty()));
        readings
    }
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Returns `None` unless some name is in quotes, and every quote is closed.
fn parse_quoted(mut text: &str) -> Option<TableId> {
    let (mut names, mut has_quotes) = (Vec::new(), false);
    loop {
        let mut name = String::new();
        if text.starts_with('"') {
            has_quotes = true;
            // Two quotes in a row stand for one.
            while let Some(rest) = text.strip_prefix('"') {
                let part;
                (part, text) = rest.split_once('"')?;
                name.extend([part, if text.starts_with('"') { "\"" } else { "" }]);
            }
        } else {
            let part;
            (part, text) = text.split_at(text.find('.').unwrap_or(text.len()));
            name.push_str(part);
        }
        names.push(name);
        if text.is_empty() {
            return has_quotes.then_some(TableId(names));
        }
        text = text.strip_prefix('.')?;
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written = |name: &String| if name.contains(['.', '"']) { quote(name) } else { name.clone() };
        f.write_str(&Vec::from_iter(self.0.iter().map(written)).join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(text: &str) -> Vec<String> {
        TableId::readings(text).iter().map(|id| id.join("|")).collect()
    }

    #[test]
    fn a_dot_may_be_a_part_of_a_name_unless_there_are_quotes() {
        assert_eq!(readings("team.v1.2"), ["team|v1|2", "team|v1.2", "team.v1|2", "team.v1.2"]);
        assert_eq!(readings("team.\"v1.2\""), ["team|v1.2"]);
        assert_eq!(readings("team$docs"), ["team$docs", "team|docs"]);
        assert_eq!(readings("a.b.c.d.e.f.g"), ["a|b|c|d|e|f|g"]);
        assert_eq!(readings("\"open"), ["\"open"]);
        assert!(readings("").is_empty());
    }

    #[test]
    fn an_id_is_read_as_it_is_written() {
        for names in [&["team", "docs"][..], &["a.b", "say \"hi\"", "\"", "100% $"], &["."]] {
            let id = TableId(names.iter().map(|&name| name.to_owned()).collect());
            assert_eq!(TableId::readings(&id.to_string())[0], id);
            assert_eq!(TableId::readings(&id.quoted()), [id]);
        }
    }
}
