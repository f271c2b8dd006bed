fn main() -> std::process::ExitCode {
    lazuli::main()
}
