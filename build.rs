//! Lets scripts/install-cuda tell the programs where their libraries are, with no flag that rebuilds every crate.

fn main() {
    println!("cargo::rerun-if-env-changed=STRETCH_LIBRARY_PATH");
    if let Ok(folders) = std::env::var("STRETCH_LIBRARY_PATH") {
        println!("cargo::rustc-link-arg-bins=-Wl,-rpath,{folders}");
    }
}
