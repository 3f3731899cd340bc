//! Everything that one does in a checkout: `cargo xtask help` lists it.

mod cross;
mod dist;
mod shell;

use std::path::PathBuf;
use std::process::{Command, ExitCode};

use shell::{Outcome, cargo, python, root, run, target};

const HELP: &str = "\
cargo xtask demo               optimize a fragmented table, and show it before and after
cargo xtask test [ARGS]        run every test; with ARGS, only pytest with those
cargo xtask lint               rustfmt, clippy, rustdoc, ruff and mypy
cargo xtask bench [ARGS]       measure beside pylance and cp; see --help
cargo xtask simulate [SEEDS]   run the simulation, on 10000 seeds or on a range such as 5..6
cargo xtask histories [SEEDS]  compare with an unmaintained table, over 2000 seeded histories or a range
cargo xtask upstream [VERSION] list what the newest pylance has that we lack, and run the histories against it
cargo xtask sweep [SEEDS]      time the histories' columns beside pylance, over 208 seeds or a range
cargo xtask memory [SEEDS]     check the memory limit on 500 drawn tables, commands and limits, or on a range
cargo xtask fuzz [SECONDS]     run each fuzz target for 180 seconds
cargo xtask cross [SYSTEM...]  build for linux-arm, windows and macos, and test the first two under qemu and wine
cargo xtask dist-check         install in every supported way, and compact a table with each
cargo xtask COMMAND ...        any lancepack command, such as `compact TABLE`";

/// Every build selects the same packages and profile, so that the codec is compiled once.
const ONE_BUILD: [&str; 3] = ["--release", "--workspace", "--locked"];

/// How our own crates are compiled. Dependencies are the same in both.
#[derive(Clone, Copy)]
enum Build {
    /// As users get it.
    Plain,
    /// With overflow checks, for tests.
    Checked,
}

impl Build {
    fn cargo(self, subcommand: &str) -> Command {
        let mut command = cargo(subcommand);
        command.args(ONE_BUILD);
        if let Self::Checked = self {
            command.args(["--config", ".cargo/checked.toml"]);
        }
        command
    }

    fn run(self) -> Outcome {
        run(self.cargo("build").args(["--lib", "--bins", "--examples"]))
    }
}

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let rest = args.get(1..).unwrap_or_default();
    let outcome = match args.first().map_or("help", String::as_str) {
        "help" | "--help" | "-h" => {
            println!("{HELP}");
            Ok(())
        }
        "demo" => demo(),
        "test" => test(rest),
        "lint" => lint(),
        "bench" => bench(rest),
        "simulate" => simulate(rest.first().map_or("10000", String::as_str)),
        "histories" => histories(Build::Checked, "histories", rest),
        "upstream" => upstream(rest),
        "sweep" => histories(Build::Plain, "histories.sweep", rest),
        "memory" => histories(Build::Plain, "memory_sweep", rest),
        "fuzz" => fuzz(rest.first().map_or("180", String::as_str)),
        "cross" => cross::check(rest, || python_with_package(Build::Plain)),
        "dist-check" => dist::check(),
        _ => Build::Plain.run().and_then(|()| run(lancepack().args(&args))),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn lancepack() -> Command {
    Command::new(target().join("release/lancepack"))
}

fn demo() -> Outcome {
    // The tests use this build too, so running both compiles our crates once.
    Build::Checked.run()?;
    shell::demo(Command::new(target().join("release/examples/fragmented")), lancepack)
}

/// Python with the test dependencies, and with the package as it was just built.
fn python_with_package(build: Build) -> Outcome<Command> {
    build.run()?;
    let staged = shell::empty_directory(&target().join("python/lancepack"))?;
    let sources = root().join("python/lancepack");
    for entry in std::fs::read_dir(sources)? {
        let path = entry?.path();
        if path.is_file() {
            std::fs::copy(&path, staged.join(path.file_name().unwrap_or_default()))?;
        }
    }
    let library = format!("release/liblancepack_native{}", std::env::consts::DLL_SUFFIX);
    std::fs::copy(target().join(library), staged.join("_native.abi3.so"))?;
    let mut command = python()?;
    command.env("LANCEPACK_OLD_PYLANCE", shell::old_pylance()?);
    command.env("PYTHONPATH", target().join("python")).env("LANCEPACK_BIN", lancepack().get_program());
    Ok(command)
}

fn test(pytest_args: &[String]) -> Outcome {
    let is_everything = pytest_args.is_empty();
    if is_everything {
        run(&mut Build::Checked.cargo("test"))?;
    }
    let mut python = python_with_package(Build::Checked)?;
    run(python.args(["-m", "pytest"]).args(is_everything.then_some("--numprocesses=2")).args(pytest_args))
}

/// Runs a module of `tests` that draws its cases from seeds.
fn histories(build: Build, module: &str, args: &[String]) -> Outcome {
    run(test_module(build, module, None)?.args(args))
}

/// Python that runs a module of `tests`, with another pylance if there is a directory with one.
fn test_module(build: Build, module: &str, pylance: Option<PathBuf>) -> Outcome<Command> {
    let mut python = python_with_package(build)?;
    // The histories share their helpers with the other tests, and those with the benchmarks.
    let path = pylance.into_iter().chain([root().join("bench"), target().join("python")]);
    python.env("PYTHONPATH", std::env::join_paths(path).map_err(std::io::Error::other)?);
    python.current_dir(root().join("tests")).args(["-m", module]);
    Ok(python)
}

/// The first argument is a version of pylance, or `latest`. The others are for the histories.
fn upstream(args: &[String]) -> Outcome {
    let version = args.first().filter(|version| *version != "latest");
    let directory = shell::empty_directory(&target().join("upstream-pylance"))?;
    let requirement = version.map_or("pylance".to_owned(), |version| format!("pylance=={version}"));
    run(python()?.args(["-m", "pip", "install", "--quiet", &requirement, "--target"]).arg(&directory))?;
    let listed = run(&mut test_module(Build::Checked, "upstream", Some(directory.clone()))?);
    let mut histories = test_module(Build::Checked, "histories", Some(directory))?;
    run(histories.arg("--keep-going").args(args.iter().skip(1))).and(listed)
}

fn lint() -> Outcome {
    run(cargo("fmt").args(["--all", "--check"]))?;
    for manifest in ["fuzz/Cargo.toml", "support/protobuf-src/Cargo.toml"] {
        run(cargo("fmt").args(["--check", "--manifest-path", manifest]))?;
    }
    run(cargo("clippy").args(ONE_BUILD).args(["--all-targets", "--", "--deny", "warnings"]))?;
    run(cargo("doc").args(ONE_BUILD).arg("--no-deps").env("RUSTDOCFLAGS", "--deny warnings"))?;
    for args in [&["ruff", "check"][..], &["ruff", "format", "--check"], &["mypy"]] {
        run(python()?.arg("-m").args(args))?;
    }
    Ok(())
}

fn bench(args: &[String]) -> Outcome {
    if args.iter().any(|name| name == "ray") {
        run(python()?.args(["-m", "pip", "install", "--quiet", "lance-ray==0.5.0", "-r", "tests/requirements.txt"]))?;
    }
    run(python_with_package(Build::Plain)?.arg("bench/main.py").args(args).env("RAY_USAGE_STATS_ENABLED", "0"))
}

fn simulate(seeds: &str) -> Outcome {
    let test = ["--test", "it", "simulation", "--", "--nocapture"];
    run(Build::Checked.cargo("test").args(test).env("LANCEPACK_SEEDS", seeds))
}

fn fuzz(seconds: &str) -> Outcome {
    let tools = target().join("tools");
    let cargo_fuzz = tools.join("bin/cargo-fuzz");
    if !cargo_fuzz.exists() {
        run(cargo("install").args(["--debug", "--locked", "cargo-fuzz@^0.13", "--root"]).arg(tools))?;
    }
    // Starting from the workspace's versions, the fuzzer builds the code that users get.
    std::fs::copy(root().join("Cargo.lock"), root().join("fuzz/Cargo.lock"))?;
    for entry in std::fs::read_dir(root().join("fuzz/fuzz_targets"))? {
        let path = entry?.path();
        let mut command = shell::outside_cargo(&cargo_fuzz);
        // The parsers have no unsafe code for a sanitiser to watch. Without one, stable Rust will do.
        command.current_dir(root()).args(["fuzz", "run", "--sanitizer", "none", "--dev", "--no-trace-compares"]);
        let name = path.file_stem().unwrap_or_default();
        let corpus = root().join("fuzz/corpus").join(name);
        std::fs::create_dir_all(&corpus)?;
        // New inputs go to the first directory. The second has a real file of each kind to start from.
        command.arg(name).arg(corpus).arg("crates/lancepack/tests/released");
        run(command.args(["--", &format!("-max_total_time={seconds}"), "-malloc_limit_mb=512", "-timeout=10"]))?;
    }
    Ok(())
}
