//! Running other programs.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) enum Failure {
    /// A program failed, and has said why.
    Exit(u8),
    Other(String),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        match self {
            Self::Exit(code) => code.into(),
            Self::Other(message) => {
                eprintln!("error: {message}");
                ExitCode::FAILURE
            }
        }
    }
}

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

pub(crate) fn target() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub(crate) fn run(command: &mut Command) -> Outcome {
    let status =
        command.status().map_err(|error| Failure::Other(format!("cannot run {:?}: {error}", command.get_program())))?;
    if status.success() { Ok(()) } else { Err(Failure::Exit(status.code().map_or(1, |code| code as u8))) }
}

/// Without what `cargo run` has put in the environment, which build scripts would take for a change.
pub(crate) fn outside_cargo(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let is_ours = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_ours) {
        command.env_remove(name);
    }
    command
}

pub(crate) fn cargo(subcommand: &str) -> Command {
    let mut command = outside_cargo("cargo");
    command.current_dir(root()).arg(subcommand);
    command
}

pub(crate) fn empty_directory(path: &Path) -> Outcome<PathBuf> {
    if path.exists() {
        std::fs::remove_dir_all(path)?;
    }
    std::fs::create_dir_all(path)?;
    Ok(path.to_owned())
}

/// Has `example` write a fragmented table, and shows it before and after `lancepack` has optimized it.
pub(crate) fn demo(mut example: Command, lancepack: impl Fn() -> Command) -> Outcome {
    let directory = empty_directory(&target().join("demo"))?;
    run(example.arg(directory.join("docs.lance")))?;
    for command in ["inspect", "optimize", "inspect"] {
        println!("\n$ lancepack {command} docs.lance");
        run(lancepack().args([command, "docs.lance"]).current_dir(&directory))?;
    }
    Ok(())
}

/// The interpreter of a virtual environment that has `tests/requirements.txt`.
pub(crate) fn python() -> Outcome<Command> {
    let home = target().join("venv");
    let wanted = std::fs::read(root().join("tests/requirements.txt"))?;
    let interpreter = home.join("bin/python");
    let installed = home.join("requirements.txt");
    if std::fs::read(&installed).ok().as_ref() != Some(&wanted) {
        run(Command::new("python3").args(["-m", "venv"]).arg(&home))?;
        run(Command::new(&interpreter)
            .args(["-m", "pip", "install", "--quiet", "-r"])
            .arg(root().join("tests/requirements.txt")))?;
        std::fs::write(installed, wanted)?;
    }
    let mut command = outside_cargo(interpreter);
    command.current_dir(root());
    Ok(command)
}

/// A directory with an earlier pylance, whose compactions leave tables in states that the current one's do not.
pub(crate) fn old_pylance() -> Outcome<PathBuf> {
    let directory = target().join("old-pylance");
    if !directory.join("lance").exists() {
        let install = ["-m", "pip", "install", "--quiet", "--no-deps", "pylance==10.0.0", "--target"];
        run(python()?.args(install).arg(&directory))?;
    }
    Ok(directory)
}
