//! The `lazuli-managed-cluster` service.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lazuli_managed_cluster::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
