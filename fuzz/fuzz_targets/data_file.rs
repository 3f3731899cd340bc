//! Footers, schemas, column metadata and page indices of data files.
#![no_main]

use std::sync::Arc;

use lancepack_core::Result;
use lancepack_fragment::object_store::memory::InMemory;
use lancepack_fragment::{DataFileRef, Field, FileReader, FragmentFiles, FragmentReader};
use lancepack_store::Store;

async fn open(bytes: &[u8]) -> Result<u64> {
    let store = Store::new(Arc::new(InMemory::new()), "memory://", &Default::default());
    store.put("file", bytes.to_vec()).await?;
    let file = FileReader::open(&store, "file").await?;
    file.batches(64).await?;
    let ids = file.schema().all_fields().map(Field::id).collect();
    let files = FragmentFiles::new(vec![DataFileRef::new(store, "file", ids)], file.rows());
    FragmentReader::open(files).await?.unused_bytes(file.schema().fields()).await
}

libfuzzer_sys::fuzz_target!(init: lancepack_fuzz::allow_caught_panics(), |bytes: &[u8]| {
    let _ = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(open(bytes));
});
