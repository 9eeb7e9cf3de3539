//! The `tracer` command. All of it is in the library, under `cli`.

fn main() -> std::process::ExitCode {
    tracer::main()
}
