//! The parameters of the indices that cut text into words: INVERTED and MinHash LSH.

use arrow::datatypes::DataType;
use lance_tokenizer::Language;
use prost::Message;

use super::layout::Layout;
use crate::Result;
use crate::analyser::{AnalyserDetails, AnalyserSettings, Analysers, has_dictionary};
use crate::column::{IndexedColumn, innermost};
use crate::minhash::{MOST_BANDS, MOST_HASHES, MinHashDetails};
use crate::parameters::{Parameters, bad};

const TOKENIZERS: [&str; 7] = ["simple", "whitespace", "raw", "ngram", "code", "icu", "icu/split"];
/// Longer runs of letters than this would give each text hundreds of terms for each of its letters.
const LONGEST_NGRAM: u32 = 256;

pub(super) fn inverted(column: &IndexedColumn, parameters: &mut Parameters) -> Result<Layout> {
    let is_text = |values: &DataType| matches!(values, DataType::Utf8 | DataType::LargeUtf8);
    let fits = match column.field().data_type() {
        DataType::List(item) | DataType::LargeList(item) => is_text(item.data_type()),
        other => is_text(other) || column.is_json(),
    };
    column.check_type("INVERTED", "text, a list of texts, or JSON", fits)?;
    let is_list = innermost(&column.data_type()).0 > 0;
    parameters.ignore(&["memory_limit", "num_workers"]);
    let mut settings = analyser(parameters, true)?;
    let documents = parameters.choice("lance_tokenizer", &[("text", "text"), ("json", "json")])?;
    settings.lance_tokenizer = Some(if column.is_json() { "json" } else { documents.unwrap_or("text") }.to_owned());
    settings.custom_stop_words = parameters.words("custom_stop_words")?;
    settings.with_position = parameters.flag("with_position")?.unwrap_or(false);
    if settings.with_position && settings.base_tokenizer == "ngram" {
        return Err(bad("with_position", true, "false with the ngram tokenizer"));
    }
    check(&settings)?;
    let is_by_element = parameters.choice("document_granularity", &[("row", false), ("list_element", true)])?;
    if is_by_element == Some(true) && !is_list {
        return Err(bad("document_granularity", "list_element", "row, since the column is no list"));
    }
    let block_len = parameters.choice("block_size", &[("128", 128), ("256", 256)])?.unwrap_or(128);
    let needs_third = block_len == 256 || settings.base_tokenizer == "code";
    let formats = [("1", 1), ("2", 2), ("3", 3), ("v1", 1), ("v2", 2), ("v3", 3)];
    let format = parameters.choice("format_version", &formats)?.unwrap_or(if needs_third { 3 } else { 2 });
    if needs_third && format < 3 {
        return Err(bad("format_version", format, "3 with the code analyzer or a block_size of 256"));
    }
    let mut details = AnalyserDetails::of(&settings, block_len, format);
    details.granularity = is_by_element.unwrap_or(false).into();
    Ok(Layout {
        type_url: "/lance.table.InvertedIndexDetails",
        details: details.encode_to_vec(),
        index_version: if details.granularity == 1 { 3 } else { format as i32 },
        stored: vec![("params", settings.to_params(block_len).to_string())],
        name_suffix: if details.granularity == 1 { "_list_element" } else { "" },
    })
}

pub(super) fn minhash(parameters: &mut Parameters) -> Result<Layout> {
    let hashes = parameters.number("num_hashes", 1..=MOST_HASHES as u32)?.unwrap_or(128);
    let bands = parameters.number("num_bands", 1..=MOST_BANDS as u32)?.unwrap_or(16);
    if !hashes.is_multiple_of(bands) {
        return Err(bad("num_bands", bands, format_args!("a divisor of num_hashes, which is {hashes}")));
    }
    let shingle_terms = parameters.number("shingle_size", 1..=u16::MAX.into())?.unwrap_or(3);
    parameters.flatten("tokenizer")?;
    let settings = analyser(parameters, false)?;
    check(&settings)?;
    let analyser = Some(AnalyserDetails::of(&settings, 128, if settings.base_tokenizer == "code" { 3 } else { 2 }));
    Ok(Layout {
        type_url: "/lance.index.pb.MinHashLshIndexDetails",
        details: MinHashDetails { hashes, bands, shingle_terms, analyser }.encode_to_vec(),
        index_version: 1,
        ..Layout::default()
    })
}

/// `is_for_search` says whether words are stemmed, and stop words removed, unless the tokenizer or the user says not.
fn analyser(parameters: &mut Parameters, is_for_search: bool) -> Result<AnalyserSettings> {
    let profile = parameters.choice("analyzer", &[("text", "simple"), ("code", "code")])?;
    let typed = parameters.text("base_tokenizer")?.unwrap_or(profile.unwrap_or("simple").to_owned());
    // The name of a dictionary is that of its folder, in which letter case matters.
    let base_tokenizer = if has_dictionary(&typed) { typed } else { typed.to_lowercase() };
    let is_code = base_tokenizer == "code";
    if !TOKENIZERS.contains(&&*base_tokenizer) && !has_dictionary(&base_tokenizer) {
        let expected = format_args!("one of {}, jieba/NAME, lindera/NAME", TOKENIZERS.join(", "));
        return Err(bad("base_tokenizer", base_tokenizer, expected));
    }
    if profile.is_some_and(|profile| (profile == "code") != is_code) {
        return Err(bad("base_tokenizer", base_tokenizer, "code if the analyzer is code, and only then"));
    }
    let mut for_code = |name, default| match parameters.flag(name)? {
        Some(true) if !is_code => Err(bad(name, true, "false, unless the analyzer is code")),
        given => Ok(given.unwrap_or(is_code && default)),
    };
    let mut settings = AnalyserSettings {
        split_identifiers: for_code("split_identifiers", false)?,
        split_on_numerics: for_code("split_on_numerics", true)?,
        preserve_original: for_code("preserve_original", true)?,
        index_operators: for_code("index_operators", false)?,
        ..AnalyserSettings::default()
    };
    let has_whole_words = is_for_search && !is_code && base_tokenizer != "ngram";
    settings.base_tokenizer = base_tokenizer;
    for (name, setting, default) in [
        ("lower_case", &mut settings.lower_case, true),
        ("stem", &mut settings.stem, has_whole_words),
        ("remove_stop_words", &mut settings.remove_stop_words, has_whole_words),
        ("ascii_folding", &mut settings.ascii_folding, true),
        ("prefix_only", &mut settings.prefix_only, false),
    ] {
        *setting = parameters.flag(name)?.unwrap_or(default);
    }
    if let Some(typed) = parameters.text("language")? {
        settings.language = language(&typed)?;
    }
    if let Some(limit) = parameters.limit("max_token_length")? {
        settings.max_token_length = limit.map(|bytes| bytes as usize);
    }
    parameters.alias("ngram_min_length", "min_ngram_length");
    parameters.alias("ngram_max_length", "max_ngram_length");
    let shortest = parameters.number("min_ngram_length", 1..=LONGEST_NGRAM)?.unwrap_or(3);
    let longest = parameters.number("max_ngram_length", 1..=LONGEST_NGRAM)?.unwrap_or(3);
    if shortest > longest {
        return Err(bad("min_ngram_length", shortest, format_args!("at most max_ngram_length, which is {longest}")));
    }
    Ok(AnalyserSettings { min_ngram_length: shortest as usize, max_ngram_length: longest as usize, ..settings })
}

fn language(typed: &str) -> Result<Language> {
    let mut name = typed.to_lowercase();
    name.get_mut(..1).map(str::make_ascii_uppercase);
    serde_json::from_value(name.into()).map_err(|error| {
        let message = error.to_string().replace('`', "");
        bad("language", typed, message.split_once("expected ").map_or("a language", |(_, known)| known))
    })
}

/// Fails if the dictionary is missing, or the language has no stop words to remove. Nothing else can still be wrong.
fn check(settings: &AnalyserSettings) -> Result<()> {
    let lacks_dictionary =
        |problem| bad("base_tokenizer", &settings.base_tokenizer, format_args!("installed: {problem}"));
    Analysers::new(&AnalyserSettings { remove_stop_words: false, ..settings.clone() }, 0).map_err(lacks_dictionary)?;
    let lacks_stop_words = |_| bad("remove_stop_words", true, format_args!("false for {:?}", settings.language));
    Analysers::new(settings, 0).map(drop).map_err(lacks_stop_words)
}
