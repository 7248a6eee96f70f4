//! With the `cuda` feature, compiles the kernels to PTX, once for each activation type.

use std::{env, error::Error, path::PathBuf, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let capability = env::var("CUDA_COMPUTE_CAP").unwrap_or("80".into()).replace('.', "");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for act in ["float", "bf16"] {
        let status = Command::new("nvcc")
            .args(["--ptx", "-O3", "-std=c++17", "-Werror=all-warnings", "-Isrc/ops", "src/gpu/kernels.cu"])
            .arg(format!("-arch=compute_{capability}"))
            .arg(format!("-DACT={act}"))
            .arg("-o")
            .arg(out.join(format!("{act}.ptx")))
            .status()
            .map_err(|error| format!("cannot start nvcc ({error}); put the CUDA toolkit's bin folder on PATH"))?;
        if !status.success() {
            return Err("nvcc failed".into());
        }
    }
    Ok(())
}
