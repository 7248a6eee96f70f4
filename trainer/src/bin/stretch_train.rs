fn main() -> std::process::ExitCode {
    stretch::main(["train".into()].into_iter().chain(std::env::args_os().skip(1)))
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
