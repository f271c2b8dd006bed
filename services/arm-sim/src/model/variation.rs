//! How the duration of an operation varies around its recorded median.

use super::id::{Kind, ResourceId};
use super::random::fingerprint;

/// The recorded seconds of each kind's operations: the least, the median, the 95th percentile and the most.
const RECORDED: &[(Kind, [f64; 4])] = &[
    (Kind::Vnet, [0.0, 10.0, 12.0, 14.0]),
    (Kind::Vnet, [0.0, 2.0, 12.0, 12.0]),
    (Kind::Subnet, [0.0, 2.0, 12.0, 17.0]),
    (Kind::Nic, [0.0, 3.0, 6.0, 6.0]),
    (Kind::Zone, [30.0, 32.0, 35.0, 63.0]),
    (Kind::Link, [30.0, 31.0, 36.0, 61.0]),
    (Kind::Cluster, [173.0, 295.0, 499.0, 825.0]),
    (Kind::Cluster, [76.0, 130.0, 735.0, 1402.0]),
    (Kind::Cluster, [146.0, 191.0, 311.0, 311.0]),
    (Kind::Pool, [72.0, 207.0, 426.0, 450.0]),
    (Kind::Pool, [4.0, 35.0, 740.0, 1052.0]),
    (Kind::Pool, [15.0, 18.0, 33.0, 33.0]),
    (Kind::Group, [15.0, 68.0, 500.0, 1389.0]),
];
/// The share of operations that take no longer than each of those four.
const SHARES: [f64; 4] = [0.0, 0.5, 0.95, 1.0];
/// The same four as multiples of the median, for an operation whose spread has not been recorded.
const ASSUMED: [f64; 4] = [0.75, 1.0, 1.5, 2.0];

/// Draws the seconds of an operation. Only the seed and the operation decide, so two clients that are compared meet the
/// same durations, in whatever order they work.
pub fn seconds(seed: u64, method: &str, id: &ResourceId, median: f64) -> f64 {
    let recorded = RECORDED.iter().find(|(kind, seconds)| *kind == id.kind && seconds[1] == median);
    let points = recorded.map_or(ASSUMED.map(|factor| factor * median), |(_, seconds)| *seconds);
    let share = fastrand::Rng::with_seed(fingerprint(format!("{seed} {method} {}", id.key))).f64();
    let upper = SHARES.iter().position(|it| share < *it).unwrap_or(SHARES.len() - 1);
    let within = (share - SHARES[upper - 1]) / (SHARES[upper] - SHARES[upper - 1]);
    points[upper - 1] + within * (points[upper] - points[upper - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_have_the_recorded_spread_and_follow_from_the_seed() {
        let draw = |seed: u64| {
            let id = ResourceId::from_segments(&["subscriptions", "s", "resourceGroups", "g"]).unwrap();
            seconds(seed, "DELETE", &id, 68.0)
        };
        let mut all: Vec<f64> = (0..4000).map(draw).collect();
        assert_eq!(all[7], draw(7));
        all.sort_by(f64::total_cmp);
        for (index, range) in
            [(0, 15.0..16.0), (2000, 64.0..90.0), (3800, 470.0..650.0), (3999, 1300.0..1389.0)]
        {
            assert!(range.contains(&all[index]), "{index}: {}", all[index]);
        }
    }
}
