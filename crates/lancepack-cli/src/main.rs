//! The `lancepack` command.

fn main() -> std::process::ExitCode {
    lancepack_cli::main(std::env::args_os()).into()
}
