//! The tokenizers for languages without spaces, which cut text by a dictionary in Lance's folder of language models.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jieba_rs::{Jieba, TokenizeMode};
use lance_tokenizer::{LinderaTokenizer, TextAnalyzer, Token, TokenStream, Tokenizer};
use serde::Deserialize;

/// A loaded jieba dictionary takes up to this many times the bytes of its files.
const COPIES_OF_WORD_LIST: u64 = 16;

pub(super) enum Dictionary {
    /// The main list of words, and then the user's.
    Jieba {
        word_lists: Vec<PathBuf>,
        size_bytes: u64,
    },
    Lindera {
        config: PathBuf,
        size_bytes: u64,
    },
}

#[derive(Default, Deserialize)]
struct JiebaConfig {
    main: Option<String>,
    users: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct LinderaConfig {
    segmenter: LinderaSegmenter,
}

#[derive(Deserialize)]
struct LinderaSegmenter {
    dictionary: String,
}

fn unreadable(path: &Path, problem: impl std::fmt::Display) -> String {
    format!("its dictionary cannot be read from {}: {problem}", path.display())
}

fn open(path: &Path) -> Result<BufReader<File>, String> {
    File::open(path).map(BufReader::new).map_err(|error| unreadable(path, error))
}

/// The size of a file, or of all files in a folder.
fn size_bytes(path: &Path) -> Result<u64, String> {
    let sizes = walkdir::WalkDir::new(path).follow_links(true).into_iter().map(|entry| Ok(entry?.metadata()?.len()));
    sizes.sum::<walkdir::Result<u64>>().map_err(|error| unreadable(path, std::io::Error::from(error).kind()))
}

/// Whether a tokenizer's name, such as `jieba/default`, is that of a folder with a dictionary.
pub(crate) fn has_dictionary(tokenizer: &str) -> bool {
    tokenizer == "jieba" || tokenizer.starts_with("jieba/") || tokenizer.starts_with("lindera/")
}

impl Dictionary {
    /// Finds the files of a tokenizer that [has a dictionary](has_dictionary), and loads none of them.
    pub(super) fn find(tokenizer: &str) -> Result<Self, String> {
        let default_home = || Some(dirs::data_local_dir()?.join("lance/language_models"));
        let home = std::env::var_os("LANCE_LANGUAGE_MODEL_HOME").map(PathBuf::from).or_else(default_home);
        let home = home.ok_or("its dictionary cannot be found without LANCE_LANGUAGE_MODEL_HOME")?;
        let folder = home.join(if tokenizer == "jieba" { "jieba/default" } else { tokenizer });
        if tokenizer.starts_with("lindera/") {
            let own = folder.join("config.yml");
            let config = std::env::var_os("LINDERA_CONFIG_PATH").filter(|_| !own.exists()).map_or(own, PathBuf::from);
            let LinderaConfig { segmenter } =
                serde_yaml_ng::from_reader(open(&config)?).map_err(|error| unreadable(&config, error))?;
            let size_bytes = size_bytes(Path::new(segmenter.dictionary.trim_start_matches("file://")))?;
            return Ok(Self::Lindera { config, size_bytes });
        }
        let path = folder.join("config.json");
        let config = match path.exists() {
            true => serde_json::from_reader(open(&path)?).map_err(|error| unreadable(&path, error))?,
            false => JiebaConfig::default(),
        };
        let names = [config.main.unwrap_or("dict.txt".into())].into_iter().chain(config.users.into_iter().flatten());
        let word_lists = Vec::from_iter(names.map(|name| folder.join(name)));
        let size_bytes = word_lists.iter().map(|path| size_bytes(path)).sum::<Result<_, _>>()?;
        Ok(Self::Jieba { word_lists, size_bytes })
    }

    pub(super) fn memory_bytes(&self, threads: usize) -> u64 {
        match self {
            Self::Jieba { size_bytes, .. } => COPIES_OF_WORD_LIST * size_bytes,
            // Lindera cannot share a dictionary, so each thread has a copy of the one that was loaded.
            Self::Lindera { size_bytes, .. } => (threads as u64 + 2) * size_bytes,
        }
    }

    pub(super) fn load(&self) -> Result<TextAnalyzer, String> {
        match self {
            Self::Lindera { config, .. } => {
                Ok(LinderaTokenizer::from_file(config).map_err(|error| unreadable(config, error))?.analyzer())
            }
            Self::Jieba { word_lists, .. } => {
                let mut jieba = Jieba::empty();
                for path in word_lists {
                    jieba.load_dict(&mut open(path)?).map_err(|error| unreadable(path, error))?;
                }
                Ok(SharedJieba(Arc::new(jieba)).into())
            }
        }
    }
}

/// Lance's own jieba tokenizer would copy the dictionary for each thread.
#[derive(Clone)]
struct SharedJieba(Arc<Jieba>);

struct JiebaWords<'a> {
    words: std::vec::IntoIter<jieba_rs::Token<'a>>,
    token: Token,
}

impl Tokenizer for SharedJieba {
    type TokenStream<'a> = JiebaWords<'a>;

    /// As in Lance, a long word also gives the words within it, and words that the dictionary lacks are guessed.
    fn token_stream<'a>(&'a mut self, text: &'a str) -> JiebaWords<'a> {
        JiebaWords { words: self.0.tokenize(text, TokenizeMode::Search, true).into_iter(), token: Token::default() }
    }
}

impl TokenStream for JiebaWords<'_> {
    fn advance(&mut self) -> bool {
        let Some(word) = self.words.next() else { return false };
        self.token.position = word.start;
        word.word.clone_into(&mut self.token.text);
        true
    }

    fn token(&self) -> &Token {
        &self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        &mut self.token
    }
}
