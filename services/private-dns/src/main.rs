//! The `lazuli-private-dns` service.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    lazuli_private_dns::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
