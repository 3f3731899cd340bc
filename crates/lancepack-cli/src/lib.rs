#![doc = include_str!("../README.md")]

mod args;
mod commands;
mod database;
mod erase;
mod error;
mod files;
mod options;
mod output;
mod parse;
mod version;

use std::ffi::OsString;

use lancepack::{Engine, Run};
use lancepack_store::Interrupts;
use lancepack_text::{Bar, TICK, kind_name};
use tracing::instrument::WithSubscriber;

use crate::args::{Cli, Command};
use crate::error::{Error, USAGE};
use crate::output::Log;

/// The Rust examples of the latest release's docs, as doctests. This crate depends on every crate that they use.
#[cfg(doctest)]
#[doc = include_str!("../../../tests/released/examples.md")]
struct ReleasedExamples;

/// Runs the command line `args`, whose first is the program's name, and returns the exit code.
///
/// It takes over the process: its signals, its panic hook and its standard streams.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::read(args) {
        Ok(cli) => cli,
        // Such a message repeats the argument, which may be a misplaced URL with a password.
        Err(error) if error.use_stderr() => {
            output::print_error(error.render().to_string().trim_end());
            return USAGE;
        }
        Err(help) => {
            let _ = help.print();
            return 0;
        }
    };
    lancepack::silence_panics();
    let json = cli.global.json;
    let log = if matches!(cli.command, Command::Maintain(_)) { Log::Timed } else { Log::Plain };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(cli, log)));
    let error = match outcome.unwrap_or(Err(Error::Bug)) {
        Ok(code) => return code,
        Err(error) => error,
    };
    if json {
        output::print(log.object(serde_json::json!({ "error": error.to_string(), "kind": kind_name(error.kind()) })));
    }
    output::print_error(log.line(format_args!("error: {error}")));
    error.exit_code()
}

fn run(cli: Cli, log: Log) -> Result<u8, Error> {
    let engine = Engine::new(&cli.global.engine_options()?)?;
    let failed = |source| Error::Io { path: "the runtime".into(), source };
    let runtime = engine.runtime().map_err(failed)?;
    // Busy workers attend to neither timers nor signals, so this thread has a runtime of its own for those.
    let watcher = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    watcher.block_on(async {
        let mut interrupts = Interrupts::listen().map_err(failed)?;
        let (run, logger) = (Run::default(), output::logger(cli.global.verbose));
        let bar = Bar::new(!cli.global.json && cli.global.verbose == 0);
        let work = commands::execute(cli, engine.clone(), run.clone(), bar.clone());
        let mut work = runtime.spawn(run.watch(work).with_subscriber(logger));
        loop {
            tokio::select! {
                outcome = &mut work => {
                    bar.clear();
                    engine.take_warnings().into_iter().for_each(|warning| log.warn(warning));
                    return outcome.unwrap_or(Err(Error::Bug));
                }
                () = tokio::time::sleep(TICK) => {
                    engine.take_warnings().into_iter().for_each(|warning| log.warn(warning));
                    bar.show(run.progress());
                    continue;
                }
                () = interrupts.next() => {}
            }
            if run.is_cancelled() {
                // A second signal does not wait for the files to be removed. The table is whole either way.
                std::process::exit(error::INTERRUPTED.into());
            }
            run.cancel();
        }
    })
}
