//! Words that are short enough to be held and compared as numbers, and a fast way to cut ASCII text into them.

use foldhash::HashMap;

const WINDOW_BYTES: usize = size_of::<u128>();
/// The number whose every byte is one.
const ONES: u128 = u128::MAX / 0xff;

/// A word of up to 15 bytes, with its length in the highest byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ShortWord(u64, u64);

impl ShortWord {
    /// The word of `length` bytes that `window` starts with, if it is short.
    #[inline(always)]
    fn in_window(window: u128, length: usize) -> Option<Self> {
        (length < WINDOW_BYTES).then(|| {
            let bytes = window & ((1 << (8 * length)) - 1);
            Self(bytes as u64, (bytes >> 64) as u64 | (length as u64) << 56)
        })
    }

    pub(super) fn of(word: &str) -> Option<Self> {
        Self::in_window(window_of(word.as_bytes()), word.len())
    }
}

/// A number for each word. A short word is found without a look at other memory, which would miss the cache.
#[derive(Default)]
pub(super) struct WordMap {
    short: HashMap<ShortWord, u32>,
    long: HashMap<Box<str>, u32>,
}

impl WordMap {
    /// `short` must be the [`ShortWord`] of `word`.
    #[inline(always)]
    pub(super) fn get(&self, word: &str, short: Option<ShortWord>) -> Option<u32> {
        match short {
            Some(short) => self.short.get(&short).copied(),
            None => self.long.get(word).copied(),
        }
    }

    /// Returns whether the word is new.
    pub(super) fn insert(&mut self, word: &str, number: u32) -> bool {
        match ShortWord::of(word) {
            Some(short) => self.short.insert(short, number).is_none(),
            None => self.long.insert(word.into(), number).is_none(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.short.clear();
        self.long.clear();
    }
}

/// The first 16 bytes, with zeros where there are fewer.
#[inline(always)]
fn window_of(bytes: &[u8]) -> u128 {
    u128::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; WINDOW_BYTES];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }))
}

/// How many letters and digits an ASCII window starts with. A loop over its bytes would mispredict each word's end.
#[inline(always)]
fn leading_alphanumerics(window: u128) -> usize {
    // No byte has its highest bit set, so no sum carries into the next byte.
    let at_least = |bytes: u128, least: u8| bytes + ONES * u128::from(0x80 - least);
    let within = |bytes: u128, first: u8, last: u8| at_least(bytes, first) & !at_least(bytes, last + 1);
    let is_alphanumeric = within(window | (ONES * 0x20), b'a', b'z') | within(window, b'0', b'9');
    (!is_alphanumeric & (ONES * 0x80)).trailing_zeros() as usize / 8
}

/// Calls `visit` with each run of letters and digits in `text`, which must be ASCII.
#[inline(always)]
pub(super) fn each_ascii_word(mut text: &str, mut visit: impl FnMut(&str, Option<ShortWord>)) {
    while !text.is_empty() {
        let window = window_of(text.as_bytes());
        let mut length = leading_alphanumerics(window);
        if length == WINDOW_BYTES {
            length = text.bytes().take_while(u8::is_ascii_alphanumeric).count();
        }
        if length > 0 {
            visit(&text[..length], ShortWord::in_window(window, length));
        }
        text = &text[text.len().min(length + 1)..];
    }
}

#[cfg(test)]
mod tests {
    use lance_tokenizer::{SimpleTokenizer, TokenStream, Tokenizer};

    use super::*;

    #[test]
    fn ascii_text_is_cut_as_lances_tokenizer_cuts_it() {
        for (separator, length) in (0..0x80u8).flat_map(|byte| (0..34).map(move |length| (char::from(byte), length))) {
            let word = &"aZ09zA".repeat(6)[..length];
            let text = format!("{word}{separator}x{separator}{separator}{word}");
            let (mut ours, mut expected) = (Vec::new(), Vec::new());
            each_ascii_word(&text, |word, short| {
                assert!(short == ShortWord::of(word));
                ours.push((ours.len(), word.to_owned()));
            });
            let mut tokenizer = SimpleTokenizer::default();
            let mut tokens = tokenizer.token_stream(&text);
            while let Some(token) = tokens.next() {
                expected.push((token.position, token.text.clone()));
            }
            assert_eq!(ours, expected);
        }
    }
}
