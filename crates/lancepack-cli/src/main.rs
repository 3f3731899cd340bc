//! The `lancepack` command.

/// Pages come and go in buffers of a few megabytes, which the system's allocator would map anew each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lancepack_cli::main(std::env::args_os()).into()
}
