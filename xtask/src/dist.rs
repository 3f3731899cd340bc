//! Installs the committed state in every supported way, outside the checkout, and compacts a table with each.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Failure, Outcome, empty_directory, outside_cargo, python, root, run, target};

const LIBRARIES: [&str; 11] = [
    "lancepack-core",
    "lancepack-store",
    "lancepack-rows",
    "lancepack-fragment",
    "lancepack-table",
    "lancepack-sort",
    "lancepack-plan",
    "lancepack-vector",
    "lancepack-index",
    "lancepack-remap",
    "lancepack",
];
const WRITE: &str =
    "import lance, sys; lance.write_dataset([{'id': i} for i in range(99)], sys.argv[1], max_rows_per_file=9)";
const JUDGE: &str =
    "import lance, sys; d = lance.dataset(sys.argv[1]); assert (len(d.get_fragments()), len(d.to_table())) == (1, 99)";

struct Check {
    scratch: PathBuf,
    url: String,
}

pub(crate) fn check() -> Outcome {
    let scratch = empty_directory(&std::env::temp_dir().join(format!("lancepack-dist-check-{}", std::process::id())))?;
    let check = Check { scratch, url: format!("file://{}", root().display()) };
    let outcome =
        check.wheel().and_then(|()| check.pip()).and_then(|()| check.cargo()).and_then(|()| check.libraries());
    std::fs::remove_dir_all(&check.scratch)?;
    outcome
}

impl Check {
    /// This checks packaging, so the builds are not optimised, and share one target directory.
    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = outside_cargo(program);
        command.current_dir(&self.scratch).env("CARGO_TARGET_DIR", target().join("dist-check"));
        command.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
        command
    }

    fn compacts(&self, way: &str, command: &mut Command) -> Outcome {
        let table = empty_directory(&self.scratch.join("docs.lance"))?;
        run(python()?.args(["-c", WRITE]).arg(&table).env("LANCE_LOG", "error"))?;
        run(command)?;
        run(python()?.args(["-c", JUDGE]).arg(&table))?;
        println!("dist-check: {way} works");
        Ok(())
    }

    fn pip_install(&self, way: &str, what: impl AsRef<std::ffi::OsStr>) -> Outcome {
        let home = empty_directory(&self.scratch.join("venv"))?;
        run(self.command("python3").args(["-m", "venv"]).arg(&home))?;
        run(self.command(home.join("bin/pip")).args(["install", "--quiet"]).arg(what))?;
        let script = "import lancepack; print(lancepack.compact('docs.lance'))";
        self.compacts(&format!("the package from {way}"), self.command(home.join("bin/python")).args(["-c", script]))?;
        self.compacts(
            &format!("the command from {way}"),
            self.command(home.join("bin/lancepack")).args(["compact", "docs.lance"]),
        )
    }

    fn wheel(&self) -> Outcome {
        let clone = self.scratch.join("clone");
        let wheels = self.scratch.join("wheels");
        run(self.command("git").args(["clone", "--quiet", &self.url]).arg(&clone))?;
        let mut maturin = self.command(python()?.get_program());
        run(maturin.current_dir(&clone).args(["-m", "maturin", "build", "--release", "--out"]).arg(&wheels))?;
        let wheel = std::fs::read_dir(wheels)?.next().ok_or(Failure::Other("maturin built no wheel".into()))??;
        self.pip_install("the wheel", wheel.path())
    }

    fn pip(&self) -> Outcome {
        self.pip_install("pip and git", format!("git+{}", self.url))
    }

    fn cargo(&self) -> Outcome {
        run(self.command("cargo").args([
            "install",
            "--locked",
            "--git",
            &self.url,
            "lancepack-cli",
            "--root",
            "installed",
        ]))?;
        self.compacts(
            "cargo install",
            self.command(self.scratch.join("installed/bin/lancepack")).args(["compact", "docs.lance"]),
        )
    }

    /// Each project depends on one crate and on Tokio, and its program is the example in that crate's README.
    fn libraries(&self) -> Outcome {
        let protoc = self.protoc()?;
        for name in LIBRARIES {
            let project = empty_directory(&self.scratch.join("downstream"))?;
            let package = "[package]\nname = \"downstream\"\nedition = \"2024\"\n\n[dependencies]\n";
            let tokio = "tokio = { version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }";
            std::fs::write(
                project.join("Cargo.toml"),
                format!("{package}{name} = {{ git = \"{}\" }}\n{tokio}\n", self.url),
            )?;
            std::fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock"))?;
            let readme = std::fs::read_to_string(root().join("crates").join(name).join("README.md"))?;
            let example = readme.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next());
            let example = example.ok_or(Failure::Other(format!("the README of {name} has no example")))?;
            std::fs::write(empty_directory(&project.join("src"))?.join("main.rs"), example)?;
            let mut cargo = self.command("cargo");
            run(cargo.current_dir(&project).args(["run", "--release", "--quiet"]).env("PROTOC", &protoc))?;
            println!("dist-check: a project that depends on {name} works");
        }
        Ok(())
    }

    /// Library users supply `protoc`. Ours is the one that the workspace builds with.
    fn protoc(&self) -> Outcome<PathBuf> {
        let manifest = root().join("support/protobuf-src/Cargo.toml");
        let found = self
            .command("cargo")
            .args(["run", "--quiet", "--example", "path", "--manifest-path"])
            .arg(manifest)
            .output()?;
        match found.status.success() {
            true => Ok(Path::new(String::from_utf8_lossy(&found.stdout).trim()).to_owned()),
            false => Err(Failure::Other(String::from_utf8_lossy(&found.stderr).into_owned())),
        }
    }
}
