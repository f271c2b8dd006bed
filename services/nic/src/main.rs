//! The `lazuli-nic` service.

fn main() -> std::process::ExitCode {
    lazuli_nic::service().main(env!("CARGO_PKG_DESCRIPTION"))
}
