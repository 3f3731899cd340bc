//! Merges version 2.0 pages of strings that have few distinct values, and so a one-byte code for each row.

use std::ops::Range;

use bytes::Bytes;

use super::ends::{Ends, StoredEnds};
use crate::file::array_layout::{as_coded_strings, coded_strings};
use crate::file::page::{Layout, Page};

#[derive(Default)]
pub(super) struct Codes {
    codes: Vec<u8>,
    code_of: foldhash::HashMap<Box<[u8]>, u8>,
    entry_ends: Ends,
    entry_bytes: Vec<u8>,
}

impl Codes {
    pub(super) fn size_bytes(&self) -> u64 {
        (self.codes.len() + 2 * self.entry_bytes.len()) as u64
    }

    /// Whether a byte could still number the entries, even if every entry of `page` were new.
    pub(super) fn has_room_for(&self, page: &Page) -> bool {
        as_coded_strings(page).is_none_or(|(entries, _)| self.code_of.len() + usize::from(entries) <= u8::MAX.into())
    }

    /// Adds `rows` of a page with these `buffers`, or nothing if they contradict its layout.
    pub(super) fn push_page(&mut self, page: &Page, buffers: &[Bytes], rows: &[Range<u32>]) -> Option<()> {
        let (entries, null_adjustment) = as_coded_strings(page)?;
        let [codes, ends, bytes] = buffers else { return None };
        let ends = StoredEnds::checked(ends, null_adjustment, entries.into(), bytes.len() as u64)?;
        (codes.len() as u64 == page.rows && codes.iter().copied().max()? <= entries).then_some(())?;
        let first = self.codes.len();
        rows.iter().for_each(|rows| self.codes.extend_from_slice(&codes[rows.start as usize..rows.end as usize]));
        // Copy only the entries that kept rows use, so that deleted rows' values are left out.
        let mut is_used = [false; 256];
        self.codes[first..].iter().for_each(|&code| is_used[usize::from(code)] = true);
        let mut new_codes = [0; 256];
        for entry in (0..u32::from(entries)).filter(|&entry| is_used[entry as usize + 1] && !ends.is_null(entry)) {
            let span = ends.span(&(entry..entry + 1));
            new_codes[entry as usize + 1] = self.intern(&bytes[span.start as usize..span.end as usize]);
        }
        self.codes[first..].iter_mut().for_each(|code| *code = new_codes[usize::from(*code)]);
        Some(())
    }

    fn intern(&mut self, value: &[u8]) -> u8 {
        if let Some(&code) = self.code_of.get(value) {
            return code;
        }
        let code = u8::try_from(self.code_of.len() + 1).expect("there was room");
        self.code_of.insert(value.into(), code);
        self.entry_ends.push(value.len() as u64, false);
        self.entry_bytes.extend_from_slice(value);
        code
    }

    pub(super) fn finish(mut self) -> (Layout, Vec<Bytes>) {
        // Readers need an entry, even where every row is null.
        if self.code_of.is_empty() {
            self.entry_ends.push(0, true);
        }
        let (ends, last) = self.entry_ends.finish();
        let layout = coded_strings(self.code_of.len().max(1) as u8, last + 1);
        (layout, vec![self.codes.into(), ends, self.entry_bytes.into()])
    }
}
