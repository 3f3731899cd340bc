//! Turns text into terms, exactly as Lance does with queries.

mod dictionary;
mod settings;
mod words;

use std::fmt::Write;
use std::sync::{Mutex, OnceLock};

use foldhash::HashMap;
use lance_tokenizer::*;

use self::dictionary::Dictionary;
pub(crate) use self::dictionary::has_dictionary;
pub(crate) use self::settings::{AnalyserDetails, AnalyserSettings};
use self::words::{ShortWord, WordMap, each_ascii_word};

/// What the filters make of a word that they remove.
const REMOVED: u32 = u32::MAX;
/// About what one remembered word or term takes besides its text.
const BYTES_PER_ENTRY: usize = 96;
/// A long text is analysed this many words at a time, so that its length does not decide the memory.
const WORDS_PER_PIECE: usize = 4096;

impl AnalyserSettings {
    /// About the most memory that each byte of a text takes until its terms are in the index.
    pub(crate) fn copies_of_text(&self) -> u64 {
        let lengths = self.max_ngram_length.saturating_sub(self.min_ngram_length) as u64 + 1;
        match self.base_tokenizer.as_str() {
            "ngram" if !self.prefix_only => lengths.saturating_mul(20),
            // These cut a whole text at once, and keep a graph of its possible words.
            name if has_dictionary(name) => 100,
            _ if self.lance_tokenizer.as_deref() == Some("json") => 40,
            _ => 10,
        }
    }

    /// The tokenizer, which cuts text into words, unless it needs a dictionary for that.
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

    /// The filters, which turn each word of a [`WordList`] into a term or remove the word.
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
        // A new token's position is `usize::MAX`, so the first word wraps round to position 0.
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

/// The number of a term, and its position in a text.
pub(crate) type Occurrence = (u32, u32);

/// Numbers distinct terms from zero.
#[derive(Default)]
pub(crate) struct Terms {
    numbers: HashMap<Box<str>, u32>,
    texts: Vec<Box<str>>,
    /// The term of each word that has been seen. Words repeat, and stemming takes far longer than a lookup.
    of_words: WordMap,
    size_bytes: usize,
    most_bytes: u64,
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

    pub(crate) fn count(&self) -> usize {
        self.texts.len()
    }

    /// Whether the terms have outgrown their memory, and must be [forgotten](Self::forget).
    pub(crate) fn is_full(&self) -> bool {
        self.size_bytes as u64 > self.most_bytes
    }

    /// Starts the numbering again.
    pub(crate) fn forget(&mut self) {
        self.numbers.clear();
        self.texts.clear();
        self.of_words.clear();
        self.size_bytes = 0;
    }
}

/// The words of a piece of text, on their way to becoming terms.
struct Piece {
    filters: TextAnalyzer,
    found: Vec<Occurrence>,
    /// The words that have not been seen before, as a [`WordList`], and their places in `found`.
    unknown_words: String,
    unknown_places: Vec<usize>,
}

impl Piece {
    #[inline(always)]
    fn push(&mut self, word: &str, short: Option<ShortWord>, position: u32, terms: &Terms) {
        let term = terms.of_words.get(word, short).unwrap_or_else(|| {
            WordList::push(&mut self.unknown_words, word);
            self.unknown_places.push(self.found.len());
            REMOVED
        });
        self.found.push((term, position));
    }

    fn finish(&mut self, terms: &mut Terms, visit: &mut impl FnMut(&mut Terms, &mut [Occurrence])) {
        if !self.unknown_places.is_empty() {
            self.learn_unknown_words(terms);
        }
        self.found.retain(|&(term, _)| term != REMOVED);
        visit(terms, &mut self.found);
        self.found.clear();
    }

    fn learn_unknown_words(&mut self, terms: &mut Terms) {
        let mut filtered = self.filters.token_stream(&self.unknown_words);
        while let Some(term) = filtered.next() {
            self.found[self.unknown_places[term.position]].0 = terms.number(&term.text);
        }
        drop(filtered);
        let mut words = self.unknown_words.as_str();
        for place in self.unknown_places.drain(..) {
            let word = WordList::pop(&mut words).expect("each place has its word");
            if terms.of_words.insert(word, self.found[place].0) {
                terms.size_bytes += BYTES_PER_ENTRY + word.len();
            }
        }
        self.unknown_words.clear();
    }
}

pub(crate) struct Analyser {
    tokenizer: TextAnalyzer,
    /// Whether words are runs of letters and digits, which we find faster than the tokenizer does in ASCII text.
    is_simple: bool,
    piece: Piece,
    pub terms: Terms,
}

impl Analyser {
    /// Gives `visit` the terms of `text`, a piece at a time. A removed word leaves a gap in the positions.
    ///
    /// `visit` must have the terms [forgotten](Terms::forget) when they are full.
    pub(crate) fn analyse(&mut self, text: &str, mut visit: impl FnMut(&mut Terms, &mut [Occurrence])) {
        let Self { tokenizer, is_simple, piece, terms } = self;
        let mut finish_if_full = |piece: &mut Piece, terms: &mut Terms| {
            if piece.found.len() == WORDS_PER_PIECE {
                piece.finish(terms, &mut visit);
            }
        };
        if *is_simple && text.is_ascii() {
            let mut position = 0;
            each_ascii_word(text, |word, short| {
                piece.push(word, short, position, terms);
                position += 1;
                finish_if_full(piece, terms);
            });
        } else {
            let mut words = tokenizer.token_stream(text);
            while let Some(word) = words.next() {
                piece.push(&word.text, ShortWord::of(&word.text), word.position as u32, terms);
                finish_if_full(piece, terms);
            }
        }
        piece.finish(terms, &mut visit);
    }
}

/// Lends an analyser to each thread, so that what it has learnt in one step serves the next.
pub(crate) struct Analysers {
    /// A dictionary is large, so its tokenizer is made only when the first text needs it.
    dictionary: Option<Dictionary>,
    tokenizer: OnceLock<Result<TextAnalyzer, String>>,
    is_simple: bool,
    filters: TextAnalyzer,
    idle: Mutex<Vec<Analyser>>,
    /// How much each analyser may remember.
    most_bytes: u64,
}

impl Analysers {
    pub(crate) fn new(settings: &AnalyserSettings, most_bytes: u64) -> Result<Self, String> {
        let name = &settings.base_tokenizer;
        let (dictionary, tokenizer) = match has_dictionary(name) {
            true => (Some(Dictionary::find(name)?), OnceLock::new()),
            false => (None, OnceLock::from(Ok(settings.tokenizer()?))),
        };
        let (is_simple, filters) = (name == "simple", settings.filters()?);
        Ok(Self { dictionary, tokenizer, is_simple, filters, idle: Mutex::default(), most_bytes })
    }

    /// The memory that the dictionary takes, if there is one, once so many threads analyse text.
    pub(crate) fn dictionary_bytes(&self, threads: usize) -> u64 {
        self.dictionary.as_ref().map_or(0, |dictionary| dictionary.memory_bytes(threads))
    }

    pub(crate) fn with<R>(&self, job: impl FnOnce(&mut Analyser) -> Result<R, String>) -> Result<R, String> {
        let load = || self.dictionary.as_ref().expect("any other tokenizer is made at the start").load();
        let tokenizer = self.tokenizer.get_or_init(load).as_ref()?;
        let idle = || self.idle.lock().expect("nothing panics under the lock");
        let lent = idle().pop();
        let mut analyser = lent.unwrap_or_else(|| Analyser {
            tokenizer: tokenizer.clone(),
            is_simple: self.is_simple,
            piece: Piece {
                filters: self.filters.clone(),
                found: Vec::new(),
                unknown_words: String::new(),
                unknown_places: Vec::new(),
            },
            terms: Terms { most_bytes: self.most_bytes, ..Terms::default() },
        });
        let result = job(&mut analyser);
        idle().push(analyser);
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
            let mut terms = Vec::new();
            let analyse = |analyser: &mut Analyser| {
                analyser.analyse("The Running of the Café runs", |all, found| {
                    terms.extend(found.iter().map(|&(term, position)| format!("{} {position}", all.text(term))));
                });
                Ok(())
            };
            analysers.with(analyse).unwrap();
            assert_eq!(terms, ["run 1", "cafe 4", "run 5"]);
        }
    }
}
