//! Tests of the public API.

mod released_files;
mod simulation;
