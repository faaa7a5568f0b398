fn main() -> std::process::ExitCode {
    vastfs::cli::main()
}
