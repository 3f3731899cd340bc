//! Uses all that `lancepack_cli` has released. `tests/released/rust_api.py` wrote this; never edit it.

fn main(p0: impl IntoIterator<Item = std::ffi::OsString>) {
    let _: u8 = lancepack_cli::main(p0);
}
