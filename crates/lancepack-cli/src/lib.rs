#![doc = include_str!("../README.md")]

mod args;
mod commands;
mod database;
mod error;
mod files;
mod metrics;
mod options;
mod output;
mod parse;
mod progress;
mod rows;

use std::ffi::OsString;

use clap::Parser;
use lancepack::Engine;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Cli;
use crate::error::{Error, USAGE};

/// Runs the command line `args`, whose first is the program's name, and returns the exit code.
///
/// It takes over the process: its signals, its panic hook and its standard streams.
pub fn main(args: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = match Cli::try_parse_from(args) {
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
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(cli)));
    let error = match outcome.unwrap_or(Err(Error::Bug)) {
        Ok(code) => return code,
        Err(error) => error,
    };
    if json {
        output::print(serde_json::json!({ "error": error.to_string(), "kind": error::kind_name(error.kind()) }));
    }
    output::print_error(format_args!("error: {error}"));
    error.exit_code()
}

fn run(cli: Cli) -> Result<u8, Error> {
    let engine = Engine::new(&cli.global.engine_options())?;
    let failed = |source| Error::Io { path: "the runtime".into(), source };
    let runtime = engine.runtime().map_err(failed)?;
    // Busy workers attend to neither timers nor signals, so this thread has a runtime of its own for those.
    let watcher = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    watcher.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let (stop, stopped) = tokio::sync::watch::channel(false);
        let mut bar = progress::Bar::new(!cli.global.json);
        let mut work = runtime.spawn(commands::execute(cli, engine.clone(), stopped, bar.clone()));
        loop {
            tokio::select! {
                outcome = &mut work => {
                    bar.clear();
                    engine.take_warnings().into_iter().for_each(output::warn);
                    return outcome.unwrap_or(Err(Error::Bug));
                }
                () = tokio::time::sleep(progress::TICK) => {
                    engine.take_warnings().into_iter().for_each(output::warn);
                    bar.show(engine.progress());
                    continue;
                }
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stop.send_replace(true) {
                // A second signal does not wait for the files to be removed. The table is whole either way.
                std::process::exit(error::INTERRUPTED.into());
            }
            engine.cancel();
        }
    })
}
