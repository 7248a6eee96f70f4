fn main() -> std::process::ExitCode {
    stretch::main(std::env::args_os().skip(1))
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
