//! The `lazuli-nic` service.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lazuli_nic::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
