//! A program that was written against the latest release, and uses every public item of every crate.
//!
//! It passes if it compiles. It lives in this crate because this one can depend on all the others.
#![allow(dead_code, deprecated, non_snake_case, unused_imports, unused_variables, clippy::all)]

mod cli;
mod fragment;
mod operations;
mod plan;
mod remap;
mod table;
