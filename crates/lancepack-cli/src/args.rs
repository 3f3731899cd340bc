//! The command line.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use lancepack::{EngineOptions, Namespace};

use crate::erase::Erase;
use crate::options::{
    Cleanup, Clones, CreateIndex, IndexArgs, KeyArgs, Maintain, Optimize, Patterns, PlanArgs, Rewrite, Tables,
};
use crate::parse;
use crate::version::AtVersion;

const EXAMPLES: &str = "\
Examples:
  lancepack optimize docs.lance
  lancepack inspect docs.lance
  lancepack compact s3://bucket/docs.lance --memory-limit 1GiB
  lancepack maintain ./lancedb --every 10m --older-than 7d
  lancepack optimize team.docs --namespace rest --namespace-property uri=http://localhost:2333

Exit codes: 0 success, 1 failure or damage, 2 usage, 3 unsupported, 4 conflict, 130 interrupted.";

/// Has a `KEY=VALUE` on each line. Unlike a command line, it is hidden from other users, so it suits a token.
const PROPERTIES_VARIABLE: &str = "LANCEPACK_NAMESPACE_PROPERTIES";

/// Compacts, sorts, indexes, migrates, repairs and cleans Lance tables in place, while they are in use.
#[derive(Parser)]
#[command(name = "lancepack", bin_name = "lancepack", version, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// Print only JSON on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Log operations, plans and commits on standard error; given twice, also each unit of work and each request
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Act on this branch alone [default: main]
    #[arg(long, global = true, value_name = "NAME")]
    pub branch: Option<String>,
    /// Bound the memory of the process [default: half of the machine's, or of its cgroup's]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse::size)]
    memory_limit: Option<u64>,
    /// Use this many threads [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = parse::positive)]
    num_threads: Option<u64>,
    /// Put what a sort cannot hold in memory here [default: TMPDIR]
    #[arg(long, global = true, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// Do not wait for local files to reach the disk; a power cut may then damage the latest version
    #[arg(long, global = true)]
    no_fsync: bool,
    /// Configure the object store, as pylance's storage_options do; may be repeated
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = SettingParser)]
    storage_option: Vec<(String, String)>,
    /// Find tables by their names, such as team.docs, in a Lance namespace of this kind
    #[arg(long, global = true, value_name = "dir|rest")]
    namespace: Option<String>,
    /// Configure the namespace, as in root=DIR or uri=URL; may be repeated, or be a line of the variable
    /// LANCEPACK_NAMESPACE_PROPERTIES
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = SettingParser)]
    namespace_property: Vec<(String, String)>,
}

/// Parses `KEY=VALUE`. Unlike clap's own parsers, it does not repeat a bad value, which may be a secret.
#[derive(Clone)]
struct SettingParser;

impl TypedValueParser for SettingParser {
    type Value = (String, String);

    fn parse_ref(
        &self,
        _: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let flag = flag.and_then(clap::Arg::get_long).unwrap_or_default();
        let bad = || clap::Error::raw(ErrorKind::InvalidValue, format!("--{flag} takes KEY=VALUE\n"));
        value.to_str().and_then(parse::setting).ok_or_else(bad)
    }
}

impl Cli {
    /// Parses the arguments, and checks what depends on the namespace. clap cannot, since that flag may come before or
    /// after the command.
    pub(crate) fn read(args: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut cli = Self::try_parse_from(args)?;
        let bad = |problem: String| Self::command().error(ErrorKind::MissingRequiredArgument, problem);
        let tables = match &cli.command {
            Command::Inspect { tables, .. } | Command::Verify { tables, .. } => Some(tables),
            Command::Optimize(Optimize { tables, .. }) | Command::Maintain(Maintain { tables, .. }) => Some(tables),
            _ => None,
        };
        if cli.global.namespace.is_some() {
            let lines = std::env::var(PROPERTIES_VARIABLE).unwrap_or_default();
            let given: Option<Vec<_>> =
                lines.lines().filter(|line| !line.trim().is_empty()).map(parse::setting).collect();
            let given = given.ok_or_else(|| bad(format!("each line of {PROPERTIES_VARIABLE} must be KEY=VALUE")))?;
            cli.global.namespace_property.splice(..0, given);
        } else if !cli.global.namespace_property.is_empty() {
            return Err(bad("--namespace-property needs --namespace dir or --namespace rest".into()));
        } else if tables.is_some_and(|tables| tables.location.is_none()) {
            return Err(bad("the argument <TABLE|DATABASE> is required, unless --namespace is given".into()));
        }
        Ok(cli)
    }
}

impl Global {
    pub(crate) fn engine_options(&self) -> lancepack::Result<EngineOptions> {
        let mut options = EngineOptions::default();
        options.memory_limit_bytes = self.memory_limit;
        options.threads = self.num_threads.map(|threads| threads.min(1024) as usize);
        options.spill_directory = self.spill_dir.clone();
        options.store.fsync = !self.no_fsync;
        options.store.storage_options = self.storage_option.iter().cloned().collect();
        let namespace = |kind| Namespace::new(kind, self.namespace_property.iter().cloned().collect());
        options.catalog.namespace = self.namespace.as_deref().map(namespace).transpose()?;
        Ok(options)
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Compact, index the new rows and clean up, at a cost that follows the new rows
    ///
    /// Fragments and index segments merge in size tiers, so a small append never rewrites a large one. Versions that
    /// were replaced more than seven days ago are removed, unless the table's lance.auto_cleanup.* config says
    /// otherwise.
    #[command(
        after_help = "Examples:\n  lancepack optimize docs.lance\n  lancepack optimize docs.lance --older-than 1d --dry-run\n  lancepack optimize ./lancedb --exclude 'tmp_*'"
    )]
    Optimize(Optimize),
    /// Add the new rows to existing indices, and merge their segments
    #[command(
        after_help = "Examples:\n  lancepack index docs.lance\n  lancepack index docs.lance --name vector_idx --retrain"
    )]
    Index {
        /// The table's path or URI, or its name in the namespace
        table: String,
        #[command(flatten)]
        index: IndexArgs,
        /// Show the plan, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Build an index on a column, and commit it as one version
    ///
    /// The types for vectors are IVF_PQ, IVF_RQ, IVF_SQ, IVF_FLAT, and each of those as IVF_HNSW_SQ and so on. The
    /// others are INVERTED (full text), BTREE, BITMAP, LABEL_LIST, LIST_ELEMENT, NGRAM, FM, ZONEMAP, BLOOMFILTER, RTREE,
    /// MINHASH_LSH and JSON.
    #[command(
        after_help = "Examples:\n  lancepack create-index docs.lance vector IVF_PQ --param metric=cosine\n  lancepack create-index docs.lance text INVERTED --param with_position=true --replace"
    )]
    CreateIndex(CreateIndex),
    /// Take an index out of the table; a later cleanup removes its files
    #[command(after_help = "Example:\n  lancepack drop-index docs.lance vector_idx")]
    DropIndex {
        /// The table's path or URI, or its name in the namespace
        table: String,
        /// The index's name, as `inspect` shows it
        name: String,
    },
    /// Show a table's health, where its disk went, and the command worth running next
    #[command(
        after_help = "Examples:\n  lancepack inspect docs.lance\n  lancepack inspect ./lancedb --exclude 'tmp_*'"
    )]
    Inspect {
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        at: AtVersion,
        /// Has no effect, since this command writes nothing
        #[arg(long)]
        dry_run: bool,
        /// Also measure each vector index against an exact search, and say whether retraining would help
        #[arg(long)]
        recall: bool,
    },
    /// Merge small fragments, drop deleted rows, sort if asked, and remap every index
    #[command(
        after_help = "Examples:\n  lancepack compact docs.lance\n  lancepack compact docs.lance --target-rows-per-fragment 100000 --dry-run\n  lancepack compact docs.lance --sort-by \"tenant, created DESC\""
    )]
    Compact(Rewrite),
    /// Move the whole table to another file version, in one commit
    #[command(after_help = "Example:\n  lancepack migrate docs.lance --data-storage-version stable --verify")]
    #[command(mut_arg("data_storage_version", |arg| arg.required(true)))]
    Migrate(Rewrite),
    /// Write a compaction's tasks as files, to be run anywhere
    #[command(after_help = "Example:\n  lancepack plan s3://bucket/docs.lance --out tasks")]
    Plan {
        /// The table's path or URI, or its name in the namespace
        table: String,
        /// The directory for the *.task.json files
        #[arg(long, value_name = "DIR", value_parser = parse::path())]
        out: PathBuf,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// Run one task: write its data files, and commit nothing
    #[command(after_help = "Example:\n  lancepack run tasks/00000.task.json --out tasks/00000.result.json")]
    Run {
        /// The task file
        #[arg(value_parser = parse::path())]
        task: PathBuf,
        /// The result file to write
        #[arg(long, value_name = "RESULT", value_parser = parse::path())]
        out: PathBuf,
    },
    /// Commit results of tasks, in any order, and remap the indices
    #[command(after_help = "Example:\n  lancepack commit s3://bucket/docs.lance tasks/*.result.json")]
    Commit {
        /// The table's path or URI, or its name in the namespace
        table: String,
        /// The result files
        #[arg(required = true, value_name = "RESULT", value_parser = parse::path())]
        results: Vec<PathBuf>,
    },
    /// Print chosen rows, in the order asked for
    #[command(after_help = "Example:\n  lancepack take docs.lance --offsets 3,1,3 --columns id,text")]
    Take {
        /// The table's path or URI, or its name in the namespace
        table: String,
        #[command(flatten)]
        at: AtVersion,
        #[command(flatten)]
        keys: KeyArgs,
        /// The top-level columns to read [default: all]
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        columns: Option<Vec<String>>,
        /// Write an Arrow IPC file instead
        #[arg(long, value_name = "FILE.arrow", value_parser = parse::path())]
        out: Option<PathBuf>,
    },
    /// Check manifests, files, deletions, blobs and indices, and name every damaged file
    #[command(after_help = "Examples:\n  lancepack verify docs.lance --deep\n  lancepack verify ./lancedb")]
    Verify {
        #[command(flatten)]
        tables: Tables,
        #[command(flatten)]
        at: AtVersion,
        /// Has no effect, since this command writes nothing
        #[arg(long)]
        dry_run: bool,
        /// Also decode every page
        #[arg(long)]
        deep: bool,
    },
    /// Remove expired versions, and the files that only they need
    ///
    /// Tags, branches, writes in flight, the shallow clones beside the table and other base paths keep their files.
    /// A clone that lies elsewhere leaves no sign here: tag the version that it was made from.
    #[command(after_help = "Example:\n  lancepack cleanup docs.lance --older-than 7d --dry-run")]
    Cleanup(Cleanup),
    /// Mend a damaged table, or one that an old, faulty release wrote
    ///
    /// It changes nothing if rows would be lost, unless that is accepted. Damaged files are kept under _damaged.
    #[command(after_help = "Examples:\n  lancepack repair docs.lance --dry-run\n  lancepack repair docs.lance")]
    Repair {
        /// The table's path or URI, or its name in the namespace
        table: String,
        /// Go ahead even where rows are lost, or deleted rows come back
        #[arg(long)]
        accept_data_loss: bool,
        /// Decode no page, and so find only files that are missing, cut off or do not fit together
        #[arg(long)]
        quick: bool,
        /// Show the plan, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Erase deleted and overwritten rows for good; this removes every older version
    ///
    /// It changes nothing, and exits with 1, if a tag, a branch, a clone or a stray file would keep such rows. It cannot
    /// reach backups,
    /// clones that lie elsewhere, or a bucket's older versions, soft-deleted objects and unfinished uploads.
    #[command(after_help = "Examples:\n  lancepack purge docs.lance --dry-run\n  lancepack purge docs.lance")]
    Purge {
        /// The table's path or URI, or its name in the namespace
        table: String,
        /// Also remove recent files that no version names; this damages any write in flight, so stop all writers first
        #[arg(long)]
        delete_unverified: bool,
        #[command(flatten)]
        clones: Clones,
        /// Rewrite every fragment, and not only those that may have traces of deleted rows
        #[arg(long)]
        force_rewrite: bool,
        /// Keep scan order, by giving each later fragment a new id
        #[arg(long)]
        preserve_order: bool,
        /// Show what would be done, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Erase the rows with some keys from every version, and keep the tags and branches
    ///
    /// Each tag and branch then reads as before, less those rows. The other versions that had them are removed. It acts
    /// on all branches, and exits with 1 if a clone or a stray file may still have the rows.
    #[command(
        after_help = "Examples:\n  lancepack erase docs.lance --key id --values 7,12 --dry-run\n  lancepack erase docs.lance --key user --values-file takedown.txt"
    )]
    Erase(Erase),
    /// Back up, restore or move a table or a database, with its versions, tags and branches
    ///
    /// The copy opens without its source. A later run copies only what is new, and removes nothing. It exits with 1 if
    /// something had to be left out.
    #[command(
        after_help = "Examples:\n  lancepack copy docs.lance s3://backups/docs.lance\n  lancepack copy docs.lance run-7.lance --version run-7\n  lancepack copy ./lancedb /mnt/backup --exclude 'tmp_*'"
    )]
    Copy {
        /// A table, a LanceDB directory or a bucket prefix; with --namespace, a name there
        #[arg(value_parser = parse::name)]
        source: String,
        /// The path or the URI of the copy
        #[arg(value_parser = parse::name)]
        destination: String,
        #[command(flatten)]
        patterns: Patterns,
        #[command(flatten)]
        at: AtVersion,
        /// Configure the destination's store, to which --storage-option then does not apply; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = SettingParser)]
        destination_storage_option: Vec<(String, String)>,
        /// Say how much would be copied, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Keep a table, or every table under a directory or prefix, healthy
    ///
    /// It runs `optimize` on each table, but cleans one up only if a retention is given or its lance.auto_cleanup.*
    /// config is turned on. Each pass prints one line for each table, the worst first.
    #[command(
        after_help = "Examples:\n  lancepack maintain ./lancedb --dry-run\n  lancepack maintain ./lancedb --every 10m --older-than 7d --metrics-file lancepack.prom"
    )]
    Maintain(Maintain),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(lancepack completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}
