//! Installs the committed state in every supported way, outside the checkout, and compacts a table with each.

use std::path::PathBuf;
use std::process::Command;

use crate::shell::{Failure, Outcome, empty_directory, outside_cargo, python, root, run, target};

const WITHOUT_CODEC: [&str; 4] = ["lancepack-core", "lancepack-store", "lancepack-rows", "lancepack-vector"];
const WITH_CODEC: [&str; 9] = [
    "lancepack-fragment",
    "lancepack-table",
    "lancepack-catalog",
    "lancepack-sort",
    "lancepack-plan",
    "lancepack-index",
    "lancepack-remap",
    "lancepack",
    "lancepack-text",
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
    /// `PROTOC` and `CMAKE` name no program, so the build fails if it needs either of those from the machine.
    fn libraries(&self) -> Outcome {
        for name in WITHOUT_CODEC.into_iter().chain(WITH_CODEC) {
            let project = empty_directory(&self.scratch.join("downstream"))?;
            std::fs::write(project.join("Cargo.toml"), self.manifest(name))?;
            std::fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock"))?;
            let readme = std::fs::read_to_string(root().join("crates").join(name).join("README.md"))?;
            let example = readme.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next());
            let example = example.ok_or(Failure::Other(format!("the README of {name} has no example")))?;
            std::fs::write(empty_directory(&project.join("src"))?.join("main.rs"), example)?;
            let mut cargo = self.command("cargo");
            cargo.env("PROTOC", "no-protoc").env("CMAKE", "no-cmake");
            run(cargo.current_dir(&project).args(["run", "--release", "--quiet"]))?;
            println!("dist-check: a project that depends on {name} works");
        }
        Ok(())
    }

    /// The `Cargo.toml` that docs/architecture.md tells a user of the crate `name` to write.
    fn manifest(&self, name: &str) -> String {
        let url = &self.url;
        let (patch, features) = match WITH_CODEC.contains(&name) {
            true => (format!("patch.crates-io.protobuf-src.git = \"{url}\"\n"), ", features = [\"protoc\"]"),
            false => (String::new(), ""),
        };
        format!(
            "{patch}[package]\nname = \"downstream\"\nedition = \"2024\"\n\n[dependencies]\n\
             {name} = {{ git = \"{url}\"{features} }}\n\
             tokio = {{ version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }}\n"
        )
    }
}
