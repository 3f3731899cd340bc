//! Measures the row map: its size for a billion rows, and its missing ranges against asking row by row.

use std::hint::black_box;
use std::time::Instant;

use lancepack_rows::{DeletionVector, FragmentId, RowAddress, RowMap, RowMoves};

const FRAGMENT_ROWS: u32 = 1_000_000;

fn map_of(fragments: u32, is_deleted: impl Fn(u32) -> bool) -> RowMap {
    let deleted: DeletionVector = (0..FRAGMENT_ROWS).filter(|&row| is_deleted(row)).collect();
    let left = FRAGMENT_ROWS - deleted.count() as u32;
    let moves = |id| {
        RowMoves::new(vec![(FragmentId(id), FRAGMENT_ROWS, deleted.clone())], vec![(FragmentId(fragments + id), left)])
    };
    RowMap::new((0..fragments).map(moves)).expect("the rows add up")
}

fn scattered(per_million: u64) -> impl Fn(u32) -> bool {
    move |row| twox_hash::XxHash64::oneshot(0, &row.to_le_bytes()) % 1_000_000 < per_million
}

fn main() {
    println!("1 billion rows, 15% deleted: {} MiB", map_of(1000, scattered(150_000)).size_bytes() >> 20);
    for (name, map) in [
        ("sparse, 0.01% scattered", map_of(100, scattered(100))),
        ("dense, 90% in long runs", map_of(100, |row| row % 100_000 < 90_000)),
        ("dense, 15% scattered", map_of(100, scattered(150_000))),
    ] {
        let started = Instant::now();
        let (runs, rows) = map.missing().fold((0, 0), |(runs, rows), run| (runs + 1, rows + black_box(run).count()));
        let by_runs = started.elapsed();
        let started = Instant::now();
        let addresses = (0..100).flat_map(|id| (0..FRAGMENT_ROWS).map(move |row| RowAddress::new(FragmentId(id), row)));
        assert_eq!(addresses.filter(|&address| map.get(black_box(address)).is_none()).count(), rows);
        println!("100 million rows, {name}: {runs} ranges in {by_runs:.2?}, row by row {:.2?}", started.elapsed());
    }
}
