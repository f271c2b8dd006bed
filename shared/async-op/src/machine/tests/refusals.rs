//! Telling a refusal that lasts from contention.

use super::*;

/// Refuses every write for ten minutes. Returns the second of each write, and that at which the item stalled.
fn refuse(bench: &mut Bench, status: u16, code: &str) -> (Vec<u64>, Option<u64>) {
    bench.resize(2);
    let (start, mut writes, mut stalled_at) = (bench.now, Vec::new(), None);
    while bench.now + bench.wait() < start + Duration::from_mins(10) {
        assert!(is_write(&bench.read(Some(bench.ours(1, "Succeeded")))));
        bench.step(Outcome::Written(Err(refusal(status, code))));
        writes.push(bench.now.since(start).as_secs());
        stalled_at = stalled_at.or(writes.last().copied().filter(|_| bench.status().stalled));
    }
    (writes, stalled_at)
}

#[test]
fn the_same_conflict_while_nothing_is_busy_stalls_at_the_fifth_write_and_then_spends_few() {
    for (status, code) in [(409, "OperationNotAllowed"), (409, "Conflict"), (412, "PreconditionFailed")] {
        let mut bench = Bench::ready(POOL);
        let (writes, stalled_at) = refuse(&mut bench, status, code);
        assert_eq!((&writes[..5], stalled_at), (&[0, 1, 4, 13, 35][..], Some(35)));
        assert!(writes.len() <= 8, "{writes:?}");
        assert_eq!(bench.shows(), ("Failed", "Failed"));
    }
}

#[test]
fn a_conflict_stays_contention_while_a_read_shows_an_operation_or_the_code_names_one() {
    let mut bench = Bench::ready(POOL);
    bench.parent = Some(json!({"properties": {"siblings": [{"provisioningState": "Scaling"}]}}));
    assert_eq!(refuse(&mut bench, 409, "OperationNotAllowed").1, None);
    assert_eq!(bench.shows(), ("Updating", "Busy"));
    assert_eq!(refuse(&mut Bench::ready(NIC), 409, "AnotherOperationInProgress").1, None);
}

#[test]
fn a_reconcile_of_a_refused_item_is_answered_only_once_its_write_is() {
    let mut bench = Bench::ready(POOL);
    refuse(&mut bench, 403, "RequestDisallowedByPolicy");
    bench.reconcile_count();
    assert!(is_write(&bench.read(Some(bench.ours(1, "Succeeded")))));
    assert_eq!((bench.shows().0, bench.status().reconcile_count), ("Failed", 0));
    bench.step(Outcome::Written(Ok(accepted(10))));
    assert_eq!((bench.shows().0, bench.status().reconcile_count), ("Updating", 1));
}
