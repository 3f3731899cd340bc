//! An analyser's settings, as an index's files and as a manifest have them.

use lance_tokenizer::Language;
use lancepack_core::messages;
use serde::{Deserialize, Serialize};

/// An analyser's settings, under the names that an index stores them by. Older indices lack the newer settings.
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

impl AnalyserSettings {
    /// The settings as the `params` of a full-text index whose blocks have `block_len` postings.
    pub(crate) fn to_params(&self, block_len: u32) -> serde_json::Value {
        let mut params = serde_json::json!(self);
        params["block_size"] = block_len.into();
        params
    }
}

messages! {
    /// The settings as a manifest has them, in the details of a full-text or a MinHash index.
    pub(crate) struct AnalyserDetails {
        1 => base_tokenizer: String = [string],
        /// A JSON string, with its quotes.
        2 => language: String = [string],
        3 => with_position: bool = [bool],
        4 => max_token_length: Option<u32> = [uint32, optional],
        5 => lower_case: bool = [bool],
        6 => stem: bool = [bool],
        7 => remove_stop_words: bool = [bool],
        8 => ascii_folding: bool = [bool],
        9 => min_ngram_length: u32 = [uint32],
        10 => max_ngram_length: u32 = [uint32],
        11 => prefix_only: bool = [bool],
        13 => code: Option<CodeDetails> = [message, optional],
        12 => block_len: Option<u32> = [uint32, optional],
        /// 0 if a row is a document, and 1 if each element of its list is.
        14 => granularity: i32 = [int32],
        15 => posting_format: Option<u32> = [uint32, optional],
    }
    struct CodeDetails {
        1 => split_identifiers: bool = [bool],
        2 => split_on_numerics: Option<bool> = [bool, optional],
        3 => preserve_original: Option<bool> = [bool, optional],
        4 => index_operators: bool = [bool],
    }
}

impl AnalyserDetails {
    pub(crate) fn of(settings: &AnalyserSettings, block_len: u32, posting_format: u32) -> Self {
        let code = CodeDetails {
            split_identifiers: settings.split_identifiers,
            split_on_numerics: Some(settings.split_on_numerics),
            preserve_original: Some(settings.preserve_original),
            index_operators: settings.index_operators,
        };
        Self {
            base_tokenizer: settings.base_tokenizer.clone(),
            language: serde_json::json!(settings.language).to_string(),
            with_position: settings.with_position,
            max_token_length: settings.max_token_length.map(|length| length as u32),
            lower_case: settings.lower_case,
            stem: settings.stem,
            remove_stop_words: settings.remove_stop_words,
            ascii_folding: settings.ascii_folding,
            min_ngram_length: settings.min_ngram_length as u32,
            max_ngram_length: settings.max_ngram_length as u32,
            prefix_only: settings.prefix_only,
            code: Some(code).filter(|_| settings.base_tokenizer == "code"),
            block_len: Some(block_len),
            granularity: 0,
            posting_format: Some(posting_format),
        }
    }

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
