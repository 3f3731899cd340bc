//! Tests of the public API.

mod executors;
mod operations;
mod released_files;
mod simulation;
