fn main() -> std::process::ExitCode {
    profdrain::main()
}
