//! Tests of the public API.

mod operations;
mod released_files;
mod simulation;
