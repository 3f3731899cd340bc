//! Everything that one does in a checkout: `cargo xtask help` lists it.

mod dist;
mod shell;

use std::process::ExitCode;

use shell::{Outcome, cargo, python, root, run, target};

const HELP: &str = "\
cargo xtask demo               compact a fragmented table, and show it before and after
cargo xtask test [ARGS]        run every test; with ARGS, only pytest with those
cargo xtask lint               rustfmt, clippy, rustdoc, ruff and mypy
cargo xtask bench [ARGS]       measure beside pylance and cp; see --help
cargo xtask simulate [SEEDS]   run the simulation, on 10000 seeds or on a range such as 5..6
cargo xtask fuzz [SECONDS]     run each fuzz target for 180 seconds; needs nightly Rust and cargo-fuzz
cargo xtask dist-check         install in every supported way, and compact a table with each
cargo xtask COMMAND ...        any lancepack command, such as `compact TABLE`";

/// Every build selects the same packages and profile, so that the codec is compiled once.
const ONE_BUILD: [&str; 3] = ["--release", "--workspace", "--locked"];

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
        "fuzz" => fuzz(rest.first().map_or("180", String::as_str)),
        "dist-check" => dist::check(),
        _ => build().and_then(|()| run(lancepack().args(&args))),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn build() -> Outcome {
    run(cargo("build").args(ONE_BUILD).args(["--lib", "--bins", "--examples"]))
}

fn lancepack() -> std::process::Command {
    std::process::Command::new(target().join("release/lancepack"))
}

fn demo() -> Outcome {
    build()?;
    let directory = shell::empty_directory(&target().join("demo"))?;
    run(std::process::Command::new(target().join("release/examples/fragmented")).arg(directory.join("docs.lance")))?;
    for command in ["inspect", "compact", "inspect"] {
        println!("\n$ lancepack {command} docs.lance");
        run(lancepack().args([command, "docs.lance"]).current_dir(&directory))?;
    }
    Ok(())
}

/// Python with the test dependencies, and with the package as it was just built.
fn python_with_package() -> Outcome<std::process::Command> {
    build()?;
    let (staged, sources) =
        (shell::empty_directory(&target().join("python/lancepack"))?, root().join("python/lancepack"));
    for entry in std::fs::read_dir(sources)? {
        let path = entry?.path();
        if path.is_file() {
            std::fs::copy(&path, staged.join(path.file_name().unwrap_or_default()))?;
        }
    }
    let library = format!("release/liblancepack_native{}", std::env::consts::DLL_SUFFIX);
    std::fs::copy(target().join(library), staged.join("_native.abi3.so"))?;
    let mut command = python()?;
    command.env("PYTHONPATH", target().join("python")).env("LANCEPACK_BIN", lancepack().get_program());
    Ok(command)
}

fn test(pytest_args: &[String]) -> Outcome {
    if pytest_args.is_empty() {
        run(cargo("test").args(ONE_BUILD))?;
    }
    run(python_with_package()?.args(["-m", "pytest"]).args(pytest_args))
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
    run(python_with_package()?.arg("bench/main.py").args(args).env("RAY_USAGE_STATS_ENABLED", "0"))
}

fn simulate(seeds: &str) -> Outcome {
    let test = ["--test", "it", "every_version_agrees_with_the_model", "--", "--nocapture"];
    run(cargo("test").args(ONE_BUILD).args(test).env("LANCEPACK_SEEDS", seeds))
}

fn fuzz(seconds: &str) -> Outcome {
    for entry in std::fs::read_dir(root().join("fuzz/fuzz_targets"))? {
        let path = entry?.path();
        let mut command = std::process::Command::new("cargo");
        // The parsers have no unsafe code for a sanitiser to watch, and it doubles the build.
        command
            .current_dir(root())
            .args(["+nightly", "fuzz", "run", "--sanitizer", "none"])
            .arg(path.file_stem().unwrap_or_default());
        run(command.args(["--", &format!("-max_total_time={seconds}"), "-malloc_limit_mb=512", "-timeout=10"]))?;
    }
    Ok(())
}
