//! Turns text into terms, exactly as Lance does with queries.

use std::fmt::Write;
use std::sync::Mutex;

use foldhash::HashMap;
use lance_tokenizer::*;
use prost::Message;
use serde::{Deserialize, Serialize};

/// What the filters make of a word that they remove.
const REMOVED: u32 = u32::MAX;
/// About what one remembered word or term takes besides its text.
const BYTES_PER_ENTRY: usize = 96;

/// An analyser's settings, under the names that an index stores them by. Older indices lack the later ones.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AnalyserSettings {
    /// Whether documents are `text` or `json`.
    pub lance_tokenizer: Option<String>,
    pub base_tokenizer: String,
    pub language: Language,
    pub with_position: bool,
    pub max_token_length: Option<usize>,
    pub lower_case: bool,
    pub stem: bool,
    pub remove_stop_words: bool,
    pub custom_stop_words: Option<Vec<String>>,
    pub ascii_folding: bool,
    pub min_ngram_length: usize,
    pub max_ngram_length: usize,
    pub prefix_only: bool,
    pub split_identifiers: bool,
    pub split_on_numerics: bool,
    pub preserve_original: bool,
    pub index_operators: bool,
}

impl Default for AnalyserSettings {
    fn default() -> Self {
        Self {
            lance_tokenizer: None,
            base_tokenizer: "simple".to_owned(),
            language: Language::English,
            with_position: false,
            max_token_length: Some(40),
            lower_case: true,
            stem: true,
            remove_stop_words: true,
            custom_stop_words: None,
            ascii_folding: true,
            min_ngram_length: 3,
            max_ngram_length: 3,
            prefix_only: false,
            split_identifiers: false,
            split_on_numerics: true,
            preserve_original: true,
            index_operators: false,
        }
    }
}

/// The settings as a manifest has them, in the details of a full-text or a MinHash index.
#[derive(Message)]
pub(crate) struct AnalyserDetails {
    #[prost(string, tag = "1")]
    base_tokenizer: String,
    /// A JSON string, with its quotes.
    #[prost(string, tag = "2")]
    language: String,
    #[prost(bool, tag = "3")]
    with_position: bool,
    #[prost(uint32, optional, tag = "4")]
    max_token_length: Option<u32>,
    #[prost(bool, tag = "5")]
    lower_case: bool,
    #[prost(bool, tag = "6")]
    stem: bool,
    #[prost(bool, tag = "7")]
    remove_stop_words: bool,
    #[prost(bool, tag = "8")]
    ascii_folding: bool,
    #[prost(uint32, tag = "9")]
    min_ngram_length: u32,
    #[prost(uint32, tag = "10")]
    max_ngram_length: u32,
    #[prost(bool, tag = "11")]
    prefix_only: bool,
    #[prost(message, optional, tag = "13")]
    code: Option<CodeDetails>,
    #[prost(uint32, optional, tag = "12")]
    pub block_len: Option<u32>,
    #[prost(uint32, optional, tag = "15")]
    pub posting_format: Option<u32>,
}

#[derive(Message)]
struct CodeDetails {
    #[prost(bool, tag = "1")]
    split_identifiers: bool,
    #[prost(bool, optional, tag = "2")]
    split_on_numerics: Option<bool>,
    #[prost(bool, optional, tag = "3")]
    preserve_original: Option<bool>,
    #[prost(bool, tag = "4")]
    index_operators: bool,
}

impl AnalyserDetails {
    pub(crate) fn settings(self) -> Result<AnalyserSettings, String> {
        let is_code = self.base_tokenizer == "code";
        let code = self.code.unwrap_or_default();
        Ok(AnalyserSettings {
            base_tokenizer: self.base_tokenizer,
            language: serde_json::from_str(&self.language).map_err(|_| format!("its language is {}", self.language))?,
            with_position: self.with_position,
            max_token_length: self.max_token_length.map(|length| length as usize),
            lower_case: self.lower_case,
            stem: self.stem,
            remove_stop_words: self.remove_stop_words,
            ascii_folding: self.ascii_folding,
            min_ngram_length: self.min_ngram_length as usize,
            max_ngram_length: self.max_ngram_length as usize,
            prefix_only: self.prefix_only,
            split_identifiers: code.split_identifiers,
            split_on_numerics: code.split_on_numerics.unwrap_or(is_code),
            preserve_original: code.preserve_original.unwrap_or(is_code),
            index_operators: code.index_operators,
            ..Default::default()
        })
    }
}

impl AnalyserSettings {
    /// What cuts text into words.
    fn tokenizer(&self) -> Result<TextAnalyzer, String> {
        let code = || TextAnalyzer::builder(CodeLexTokenizer::new(self.index_operators));
        Ok(match self.base_tokenizer.as_str() {
            "simple" => SimpleTokenizer::default().into(),
            "whitespace" => WhitespaceTokenizer::default().into(),
            "raw" => RawTokenizer::default().into(),
            "icu" => IcuTokenizer::default().into(),
            "icu/split" => IcuTokenizer::default().with_simple_split().into(),
            "code" if self.split_identifiers => {
                code().filter(WordDelimiterFilter::new(self.preserve_original, self.split_on_numerics)).build()
            }
            "code" => code().build(),
            "ngram" => NgramTokenizer::new(self.min_ngram_length, self.max_ngram_length, self.prefix_only)
                .map_err(|error| error.to_string())?
                .into(),
            other => return Err(format!("lancepack does not have its tokenizer, {other:?}")),
        })
    }

    /// What makes each word of a [`WordList`] into a term, or removes it.
    fn filters(&self) -> Result<TextAnalyzer, String> {
        let mut chain = TextAnalyzer::builder(WordList).dynamic();
        if let Some(length) = self.max_token_length {
            chain = chain.filter_dynamic(RemoveLongFilter::limit(length));
        }
        if self.lower_case {
            chain = chain.filter_dynamic(LowerCaser);
        }
        if self.stem {
            chain = chain.filter_dynamic(Stemmer::new(self.language));
        }
        if self.remove_stop_words {
            chain = chain.filter_dynamic(match &self.custom_stop_words {
                Some(words) => StopWordFilter::remove(words.clone()),
                None if self.base_tokenizer.starts_with("icu") => StopWordFilter::all(),
                None => StopWordFilter::new(self.language).ok_or("its language has no stop words")?,
            });
        }
        if self.ascii_folding {
            chain = chain.filter_dynamic(AsciiFoldingFilter);
        }
        Ok(chain.build())
    }
}

/// Reads words that were cut already, each after its length and a space. A word's position is its place in the list.
///
/// Starting the filters takes longer than filtering a word does, so a text's unknown words go through them together.
#[derive(Clone)]
struct WordList;

struct WordListStream<'a> {
    rest: &'a str,
    token: Token,
}

impl WordList {
    fn push(list: &mut String, word: &str) {
        write!(list, "{} {word}", word.len()).expect("writing to memory cannot fail");
    }

    fn pop<'a>(list: &mut &'a str) -> Option<&'a str> {
        let (length, rest) = list.split_once(' ')?;
        let word;
        (word, *list) = rest.split_at_checked(length.parse().ok()?)?;
        Some(word)
    }
}

impl Tokenizer for WordList {
    type TokenStream<'a> = WordListStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> WordListStream<'a> {
        WordListStream { rest: text, token: Token::default() }
    }
}

impl TokenStream for WordListStream<'_> {
    fn advance(&mut self) -> bool {
        // A new token's position is the one before zero.
        self.token.position = self.token.position.wrapping_add(1);
        WordList::pop(&mut self.rest).map(|word| word.clone_into(&mut self.token.text)).is_some()
    }

    fn token(&self) -> &Token {
        &self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        &mut self.token
    }
}

/// Numbers distinct terms from zero.
#[derive(Default)]
pub(crate) struct Terms {
    numbers: HashMap<Box<str>, u32>,
    texts: Vec<Box<str>>,
    size_bytes: usize,
}

impl Terms {
    pub(crate) fn number(&mut self, term: &str) -> u32 {
        self.numbers.get(term).copied().unwrap_or_else(|| {
            let number = self.texts.len() as u32;
            self.numbers.insert(term.into(), number);
            self.texts.push(term.into());
            self.size_bytes += BYTES_PER_ENTRY + 2 * term.len();
            number
        })
    }

    pub(crate) fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }
}

pub(crate) struct Analyser {
    tokenizer: TextAnalyzer,
    filters: TextAnalyzer,
    /// The term of each word that has been seen. Words repeat, and stemming takes far longer than a lookup.
    words: HashMap<Box<str>, u32>,
    pub terms: Terms,
    /// The words of the present text that have not been seen, as a [`WordList`], and where their terms belong.
    unknown_words: String,
    unknown_places: Vec<usize>,
}

impl Analyser {
    /// Appends the number and the position of each term of `text`. A removed word leaves a gap in the positions.
    pub(crate) fn analyse(&mut self, text: &str, found: &mut Vec<(u32, u32)>) {
        let mut words = self.tokenizer.token_stream(text);
        while let Some(word) = words.next() {
            let term = self.words.get(word.text.as_str()).copied().unwrap_or_else(|| {
                WordList::push(&mut self.unknown_words, &word.text);
                self.unknown_places.push(found.len());
                REMOVED
            });
            found.push((term, word.position as u32));
        }
        drop(words);
        if !self.unknown_places.is_empty() {
            self.learn_unknown_words(found);
        }
        found.retain(|&(term, _)| term != REMOVED);
    }

    fn learn_unknown_words(&mut self, found: &mut [(u32, u32)]) {
        let mut terms = self.filters.token_stream(&self.unknown_words);
        while let Some(term) = terms.next() {
            found[self.unknown_places[term.position]].0 = self.terms.number(&term.text);
        }
        drop(terms);
        let mut words = self.unknown_words.as_str();
        for place in self.unknown_places.drain(..) {
            let word = WordList::pop(&mut words).expect("each place has its word");
            if self.words.insert(word.into(), found[place].0).is_none() {
                self.terms.size_bytes += BYTES_PER_ENTRY + word.len();
            }
        }
        self.unknown_words.clear();
    }
}

/// Lends an analyser to each thread, so that what it has learnt in one step serves the next.
pub(crate) struct Analysers {
    tokenizer: TextAnalyzer,
    filters: TextAnalyzer,
    idle: Mutex<Vec<Analyser>>,
    /// An analyser that remembers more than this is not lent again.
    most_bytes: u64,
}

impl Analysers {
    pub(crate) fn new(settings: &AnalyserSettings, most_bytes: u64) -> Result<Self, String> {
        Ok(Self { tokenizer: settings.tokenizer()?, filters: settings.filters()?, idle: Mutex::default(), most_bytes })
    }

    pub(crate) fn with<R>(&self, job: impl FnOnce(&mut Analyser) -> R) -> R {
        let idle = || self.idle.lock().expect("nothing panics under the lock");
        let lent = idle().pop();
        let mut analyser = lent.unwrap_or_else(|| Analyser {
            tokenizer: self.tokenizer.clone(),
            filters: self.filters.clone(),
            words: HashMap::default(),
            terms: Terms::default(),
            unknown_words: String::new(),
            unknown_places: Vec::new(),
        });
        let result = job(&mut analyser);
        if analyser.terms.size_bytes as u64 <= self.most_bytes {
            idle().push(analyser);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_words_leave_gaps_and_remembered_ones_give_the_same_terms() {
        let analysers = Analysers::new(&AnalyserSettings::default(), 1 << 20).unwrap();
        for _ in 0..2 {
            let terms = analysers.with(|analyser| {
                let mut found = Vec::new();
                analyser.analyse("The Running of the Café runs", &mut found);
                Vec::from_iter(
                    found.iter().map(|&(term, position)| format!("{} {position}", analyser.terms.text(term))),
                )
            });
            assert_eq!(terms, ["run 1", "cafe 4", "run 5"]);
        }
    }
}
