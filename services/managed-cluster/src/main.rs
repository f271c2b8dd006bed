//! The `lazuli-managed-cluster` service.

fn main() -> std::process::ExitCode {
    lazuli_managed_cluster::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
