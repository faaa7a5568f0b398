/// Rows are many small allocations, on which glibc's allocator would spend a quarter of the time of bulk commands.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    vastfs::cli::main()
}
