//! The `lazuli-network` service.

fn main() -> std::process::ExitCode {
    lazuli_network::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
