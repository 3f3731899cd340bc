//! Tests of the public API.

mod columns;
mod compare;
mod damage;
mod nested;
mod nesting;
mod rewrite;
