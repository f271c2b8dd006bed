//! What processes have used so far, as Linux counts it.

use std::fs;

use lazuli_tests::{SERVICES, System};

/// The kernel's unit of CPU time in `/proc`, on every architecture that Lazuli runs on.
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// The sum of each process's own peak of resident memory. It is no less than the peak of their total.
    pub peak_mib: f64,
    pub resident_mib: f64,
    pub cpu_seconds: f64,
}

impl Usage {
    pub fn of(processes: impl IntoIterator<Item = u32>) -> Self {
        let mut total = Self::default();
        for process in processes {
            let read = |file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
            let sum = |text: &str, skip, take| -> f64 {
                text.split_whitespace().skip(skip).take(take).map(|it| it.parse::<f64>().unwrap()).sum()
            };
            total.peak_mib += sum(read("status").split_once("VmHWM:").unwrap().1, 0, 1) / 1024.0;
            total.resident_mib += sum(read("status").split_once("VmRSS:").unwrap().1, 0, 1) / 1024.0;
            // After the name come the state and ten more fields, and then user and system time.
            total.cpu_seconds += sum(read("stat").rsplit_once(')').unwrap().1, 11, 2) / TICKS_A_SECOND;
        }
        total
    }

    /// The CPU seconds of a process's living threads. This is exact, where `cpu_seconds` counts whole ticks.
    pub fn thread_seconds(process: u32) -> f64 {
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
    }

    pub fn of_services(system: &System) -> Self {
        Self::of(SERVICES.map(|program| system.service(program).id()))
    }
}
