//! The `lazuli-network` service.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lazuli_network::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
