//! Builds the command and the wheel for the other systems on an x86-64 Linux, and tests them under emulators.
//!
//! It needs micromamba, and Debian's `qemu-user`, `libc6-arm64-cross` and `wine`. Rust comes from conda-forge, with the
//! source of its standard library, which is compiled for each target. zig compiles the C code and links.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{self, Failure, Outcome, outside_cargo, python, root, run, target};

const RUST: &str = env!("CARGO_PKG_RUST_VERSION");
const ZIG: [&str; 2] = ["ziglang==0.17.1", "cargo-zigbuild==0.24.1"];
/// The crates that have code of their own for a system or a processor.
const TESTED_CRATES: [&str; 2] = ["--package=lancepack-store", "--package=lancepack-vector"];
/// qemu answers the `madvise` that this test is about by itself, and never asks the kernel.
const NEEDS_MADVISE: &str = "a_mapping_without_disk_space";

struct System {
    name: &'static str,
    rust_target: &'static str,
    zig_target: &'static str,
    ending: &'static str,
    emulator: Option<&'static str>,
}

const SYSTEMS: [System; 3] = [
    System {
        name: "windows",
        // The target of the releases, `msvc`, links only with Microsoft's SDK. This one has the same standard library.
        rust_target: "x86_64-pc-windows-gnullvm",
        zig_target: "x86_64-windows-gnu",
        ending: ".exe",
        emulator: Some("wine"),
    },
    System {
        name: "linux-arm",
        rust_target: "aarch64-unknown-linux-gnu",
        zig_target: "aarch64-linux-gnu.2.28",
        ending: "",
        emulator: Some("qemu-aarch64 -L /usr/aarch64-linux-gnu"),
    },
    System {
        name: "macos",
        rust_target: "aarch64-apple-darwin",
        zig_target: "aarch64-macos-none",
        ending: "",
        emulator: None,
    },
];

fn home() -> PathBuf {
    target().join("cross-build")
}

/// `judge` gives a Python with this machine's own build of the package.
pub(crate) fn check(names: &[String], judge: impl Fn() -> Outcome<Command>) -> Outcome {
    if let Some(unknown) = names.iter().find(|name| SYSTEMS.iter().all(|system| system.name != *name)) {
        return Err(Failure::Other(format!("the systems are windows, linux-arm and macos, and not {unknown}")));
    }
    install_tools()?;
    for system in SYSTEMS.iter().filter(|system| names.is_empty() || names.iter().any(|name| name == system.name)) {
        system.build()?;
        if let Some(emulator) = system.emulator {
            system.test(emulator, &judge)?;
        }
        println!("cross: {} is {}", system.name, if system.emulator.is_some() { "built and tested" } else { "built" });
    }
    Ok(())
}

fn install_tools() -> Outcome {
    if !home().join("rust/bin/cargo").exists() {
        let packages = ["rust", "rust-src"].map(|name| format!("{name}={RUST}"));
        let create = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
        run(Command::new("micromamba").args(create).arg(home().join("rust")).args(packages))?;
    }
    if !home().join("zig").exists() {
        run(python()?.args(["-m", "pip", "install", "--quiet", "--target"]).arg(home().join("zig")).args(ZIG))?;
    }
    Ok(())
}

/// Writes a shell script that runs `command` with the script's own arguments.
fn script(name: &str, command: &str) -> Outcome<PathBuf> {
    let (path, text) = (home().join(name), format!("#!/bin/sh\n{command} \"$@\"\n"));
    // A compiler that looks new would have everything compiled again.
    if std::fs::read_to_string(&path).ok().as_ref() != Some(&text) {
        std::fs::write(&path, text)?;
        run(Command::new("chmod").arg("+x").arg(&path))?;
    }
    Ok(path)
}

impl System {
    /// A script that runs one of zig's tools, after the shell's lines `before`.
    fn zig(&self, tool: &str, before: &str, flags: &str) -> Outcome<PathBuf> {
        let zig = home().join("zig").display().to_string();
        let command = format!("CARGO_ZIGBUILD_ZIG_PATH='{zig}/ziglang/zig' exec '{zig}/bin/cargo-zigbuild' zig {tool}");
        script(&format!("{}-{tool}", self.name), &format!("{before}\n{command} -- {flags}"))
    }

    fn compiler(&self) -> Outcome<PathBuf> {
        let sources = root().join("xtask/cross");
        let edits = Some(sources.join(format!("{}_link.sh", self.name))).filter(|edits| edits.exists());
        let before =
            edits.map_or_else(String::new, |edits| format!("SOURCES='{}'\n. '{}'", sources.display(), edits.display()));
        self.zig("cc", &before, &format!("-target {} -fno-sanitize=all", self.zig_target))
    }

    /// `program`, in an environment in which every cargo builds for this system.
    fn building(&self, program: impl AsRef<std::ffi::OsStr>) -> Outcome<Command> {
        let (mut command, rust) = (outside_cargo(program), home().join("rust/bin"));
        let suffix = self.rust_target.replace('-', "_");
        command.current_dir(root()).env("CARGO", rust.join("cargo")).env("RUSTC", rust.join("rustc"));
        // `cargo run` has put the libraries of rustup's compiler on this path, and they would bring its sysroot.
        command.env_remove("LD_LIBRARY_PATH");
        command.env("RUSTC_BOOTSTRAP", "1").env("CARGO_UNSTABLE_BUILD_STD", "std,panic_unwind");
        // Each dependency is compiled once, whichever of our crates is asked for.
        command
            .env("CARGO_UNSTABLE_FEATURE_UNIFICATION", "true")
            .env("CARGO_RESOLVER_FEATURE_UNIFICATION", "workspace");
        command.env("CARGO_TARGET_DIR", home()).env(format!("AR_{suffix}"), self.zig("ar", "", "")?);
        command.env(format!("CC_{suffix}"), self.compiler()?);
        command.env(format!("CARGO_TARGET_{}_LINKER", suffix.to_uppercase()), self.compiler()?);
        Ok(command)
    }

    fn cargo(&self, subcommand: &str) -> Outcome<Command> {
        let mut cargo = self.building(home().join("rust/bin/cargo"))?;
        cargo.args([subcommand, "--locked", "--profile", "cross", "--target", self.rust_target]);
        Ok(cargo)
    }

    fn build(&self) -> Outcome {
        run(self.cargo("build")?.args(["--package=lancepack-cli", "--bins", "--examples"]))?;
        let mut maturin = self.building(target().join("venv/bin/maturin"))?;
        maturin.args(["build", "--profile", "cross", "--auditwheel", "skip", "--target", self.rust_target]);
        run(maturin.arg("--out").arg(home().join("wheels")))
    }

    fn built(&self, name: &str) -> PathBuf {
        home().join(self.rust_target).join("cross").join(format!("{name}{}", self.ending))
    }

    fn test(&self, emulator: &str, judge: impl Fn() -> Outcome<Command>) -> Outcome {
        let settings = format!("WINEDEBUG=-all WINEPREFIX='{}' LANG=C.UTF-8", home().join("wine").display());
        let emulator = script(&format!("{}-run", self.name), &format!("{settings} exec {emulator}"))?;
        if self.name == "windows" {
            self.prepare_wine(&emulator)?;
        }
        let emulated = |name: &str, program: &Path| {
            script(&format!("{}-{name}", self.name), &format!("exec '{}' '{}'", emulator.display(), program.display()))
        };
        let lancepack = emulated("lancepack", &self.built("lancepack"))?;
        shell::demo(Command::new(emulated("example", &self.built("examples/fragmented"))?), || {
            Command::new(&lancepack)
        })?;
        let mut pytest = judge()?;
        pytest
            .env("LANCEPACK_BIN", &lancepack)
            .env("LANCEPACK_SYSTEM", self.name)
            .env("LANCEPACK_DEMO", target().join("demo/docs.lance"));
        run(pytest.args(["-m", "pytest", "--numprocesses=2", "tests/test_systems.py"]))?;
        let mut cargo = self.cargo("test")?;
        cargo.env(format!("CARGO_TARGET_{}_RUNNER", self.rust_target.replace('-', "_").to_uppercase()), &emulator);
        run(cargo.arg("--lib").args(TESTED_CRATES).args(["--", "--skip", NEEDS_MADVISE]))
    }

    fn prepare_wine(&self, wine: &Path) -> Outcome {
        let library = home().join("wine/drive_c/windows/system32/bcryptprimitives.dll");
        run(Command::new(wine).arg("wineboot"))?;
        if !library.exists() {
            let source = root().join("xtask/cross/bcryptprimitives.c");
            run(Command::new(self.compiler()?).args(["-shared", "-ladvapi32", "-o"]).arg(library).arg(source))?;
        }
        Ok(())
    }
}
