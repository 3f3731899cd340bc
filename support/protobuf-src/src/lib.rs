//! The one function of `protobuf-src` that the codec's build scripts call.

use std::path::PathBuf;

/// The path of a prebuilt `protoc`.
pub fn protoc() -> PathBuf {
    protoc_bin_vendored::protoc_bin_path().expect("no prebuilt protoc exists for this platform")
}
