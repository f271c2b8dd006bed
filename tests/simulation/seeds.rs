//! The promises hold whatever a seed draws.

use crate::{storm, world::failures_among};

const DEFAULT_SEEDS: u64 = 500;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a number"))
}

#[test]
fn the_promises_hold_for_every_seed() {
    if let Some(seed) = setting("LAZULI_SEED") {
        let outcome = storm::run(seed, None);
        println!("{}", outcome.history.join("\n"));
        return assert_eq!(outcome.broken, []);
    }
    let failures = failures_among(setting("LAZULI_SEEDS").unwrap_or(DEFAULT_SEEDS), |seed| {
        let failure = match std::panic::catch_unwind(|| storm::run(seed, None)) {
            Ok(outcome) => format!("{:?}", outcome.broken.first()?),
            Err(_) => "a panic".to_owned(),
        };
        Some(format!("LAZULI_SEED={seed}: {failure}"))
    });
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..5 {
        let first = storm::run(seed, None);
        let again = std::thread::spawn(move || storm::run(seed, None)).join().unwrap();
        assert_eq!(first.history.iter().zip(&again.history).find(|(first, again)| first != again), None);
        assert!(first == again && !first.history.is_empty());
    }
}
