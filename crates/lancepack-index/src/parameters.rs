//! Reads the parameters of a new index, which may be typed values or the text of a command line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// A word in lower case and without separators, so that `ivf-pq` is `IVF_PQ`.
pub(crate) fn folded(word: &str) -> String {
    word.chars().filter(|letter| !matches!(letter, '_' | '-' | ' ')).flat_map(char::to_lowercase).collect()
}

pub(crate) struct Parameters {
    /// The parameters that have not been taken, by their folded names.
    given: BTreeMap<String, (String, Value)>,
    /// The names that have been asked for.
    known: Vec<&'static str>,
}

impl Parameters {
    pub(crate) fn new(given: impl IntoIterator<Item = (String, Value)>) -> Self {
        let given = given.into_iter().map(|(name, value)| (folded(&name), (name, value))).collect();
        Self { given, known: Vec::new() }
    }

    /// Takes the parameter `name`, and fails unless `convert` accepts it. `convert` gets the value, and its text.
    fn take<T>(
        &mut self,
        name: &'static str,
        expected: impl Display,
        convert: impl FnOnce(&Value, &str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.known.push(name);
        let Some((_, value)) = self.given.remove(&folded(name)).filter(|(_, value)| !value.is_null()) else {
            return Ok(None);
        };
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        convert(&value, text.trim()).map(Some).ok_or_else(|| bad(name, &text, expected))
    }

    pub(crate) fn text(&mut self, name: &'static str) -> Result<Option<String>> {
        self.take(name, "text", |_, text| Some(text.to_owned()))
    }

    pub(crate) fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.take(name, "true or false", |_, text| match &*text.to_lowercase() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        })
    }

    pub(crate) fn number(&mut self, name: &'static str, allowed: RangeInclusive<u32>) -> Result<Option<u32>> {
        let expected = format!("a whole number from {} to {}", allowed.start(), allowed.end());
        self.take(name, expected, |_, text| whole_number(text).filter(|number| allowed.contains(number)))
    }

    /// A number above zero, or the word `none`.
    pub(crate) fn limit(&mut self, name: &'static str) -> Result<Option<Option<u32>>> {
        self.take(name, "a whole number above zero, or none", |_, text| match &*text.to_lowercase() {
            "none" | "null" => Some(None),
            number => whole_number(number).filter(|&number| number > 0).map(Some),
        })
    }

    pub(crate) fn probability(&mut self, name: &'static str) -> Result<Option<f64>> {
        self.take(name, "a number between 0 and 1", |_, text| text.parse().ok().filter(|&p: &f64| 0.0 < p && p < 1.0))
    }

    pub(crate) fn choice<T: Clone>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let expected = format!("one of {}", Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", "));
        self.take(name, expected, |_, text| {
            choices.iter().find(|(word, _)| folded(word) == folded(text)).map(|(_, meaning)| meaning.clone())
        })
    }

    /// A value that is given as itself or as JSON.
    pub(crate) fn structured<T: DeserializeOwned>(&mut self, name: &'static str, expected: &str) -> Result<Option<T>> {
        self.take(name, expected, |value, text| T::deserialize(value).or_else(|_| serde_json::from_str(text)).ok())
    }

    /// A list, or words with commas between them.
    pub(crate) fn words(&mut self, name: &'static str) -> Result<Option<Vec<String>>> {
        self.take(name, "a list of words", |_, text| match text.starts_with('[') {
            true => serde_json::from_str(text).ok(),
            false => Some(text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(Into::into).collect()),
        })
    }

    /// Adds the members of the object `name`, in which pylance nests some parameters.
    pub(crate) fn flatten(&mut self, name: &'static str) -> Result<()> {
        let members: Option<BTreeMap<String, Value>> = self.structured(name, "a JSON object")?;
        self.given.extend(Self::new(members.into_iter().flatten()).given);
        Ok(())
    }

    /// Takes `alias` for another name of `name`.
    pub(crate) fn alias(&mut self, alias: &str, name: &str) {
        if !self.given.contains_key(&folded(name))
            && let Some(given) = self.given.remove(&folded(alias))
        {
            self.given.insert(folded(name), given);
        }
    }

    /// Accepts parameters that only tune how pylance builds an index, so that callers who move over can keep them.
    pub(crate) fn ignore(&mut self, names: &[&str]) {
        names.iter().for_each(|name| drop(self.given.remove(&folded(name))));
    }

    /// Fails if a parameter has not been taken, since an index of the type `kind` does not have it.
    pub(crate) fn finish(self, kind: &'static str) -> Result<()> {
        match self.given.into_values().next() {
            Some((name, _)) => Err(Error::UnknownParameter { name, kind, known: self.known }),
            None => Ok(()),
        }
    }
}

fn whole_number(text: &str) -> Option<u32> {
    text.strip_suffix(".0").unwrap_or(text).replace(['_', ','], "").parse().ok()
}

pub(crate) fn bad(name: &'static str, value: impl Display, expected: impl Display) -> Error {
    // A matrix would fill the screen.
    Error::BadParameter { name, value: value.to_string().chars().take(80).collect(), expected: expected.to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn given(object: Value) -> Parameters {
        Parameters::new(object.as_object().unwrap().clone())
    }

    #[test]
    fn a_value_means_the_same_typed_or_as_text() {
        let typed = json!({ "stem": true, "m": 1000, "stop": ["a", "b"], "inner": { "metric": "l2" } });
        let text = json!({ "Stem": " True", "M": "1,000", "STOP": "a, b", "inner": r#"{"metric": "L2"}"# });
        for mut parameters in [typed, text].map(given) {
            parameters.flatten("inner").unwrap();
            assert_eq!(parameters.flag("stem").unwrap(), Some(true));
            assert_eq!(parameters.number("m", 1..=1000).unwrap(), Some(1000));
            assert_eq!(parameters.words("stop").unwrap().unwrap(), ["a", "b"]);
            assert_eq!(parameters.choice("metric", &[("dot", 0), ("l2", 1)]).unwrap(), Some(1));
            parameters.finish("BTREE").unwrap();
        }
    }
}
