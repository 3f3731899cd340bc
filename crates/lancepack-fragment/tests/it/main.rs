//! Tests of the public API.

mod columns;
mod damage;
mod rewrite;
