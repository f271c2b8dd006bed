//! The `lazuli-private-dns` service.

fn main() -> std::process::ExitCode {
    lazuli_private_dns::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
