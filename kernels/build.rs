//! With the `cuda` feature, compiles the kernels, and lists the driver's functions.

use std::{
    collections::BTreeSet,
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// For src/gpu/driver.rs. The preprocessor gives each function the name of its current version.
fn list_driver_functions(out: &Path) -> Result<(), Box<dyn Error>> {
    let source = out.join("driver.c");
    fs::write(&source, "#include <cuda.h>\n")?;
    let header = Command::new("nvcc").arg("-E").arg(&source).output()?;
    if !header.status.success() {
        return Err(format!("nvcc cannot read cuda.h: {}", String::from_utf8_lossy(&header.stderr)).into());
    }
    let header = String::from_utf8(header.stdout)?;
    let declared = header.split("CUresult").filter_map(|rest| Some(rest.split_once('(')?.0.trim()));
    let is_function = |name: &&str| name.starts_with("cu") && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let names: BTreeSet<&str> = declared.filter(is_function).collect();
    Ok(fs::write(out.join("driver_functions.rs"), format!("forward!({});", Vec::from_iter(names).join(" ")))?)
}

fn compile(source: &str, flags: &[String], to: &Path) -> Result<(), Box<dyn Error>> {
    let status = Command::new("nvcc")
        .args(["-O3", "-std=c++17", "-Werror=all-warnings", "-Isrc/gpu", "-Isrc/ops", source])
        .args(flags)
        .arg("-o")
        .arg(to)
        .status()
        .map_err(|error| format!("cannot start nvcc ({error}); put the CUDA toolkit's bin folder on PATH"))?;
    if status.success() { Ok(()) } else { Err("nvcc failed".into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let capability = env::var("CUDA_COMPUTE_CAP").unwrap_or("80".into()).replace('.', "");
    println!("cargo::rustc-env=KERNEL_CAPABILITY={capability}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for act in ["float", "bf16"] {
        let flags = ["--ptx".into(), format!("-arch=compute_{capability}"), format!("-DACT={act}")];
        compile("src/gpu/kernels.cu", &flags, &out.join(format!("{act}.ptx")))?;
    }
    // Machine code, and PTX for later cards. An older card gets the code of 8.0, which it refuses, and so runs the twins.
    let fast = if capability.parse().is_ok_and(|number: u32| number < 80) { "80" } else { &capability };
    let flags = ["--fatbin".into(), format!("-arch=sm_{fast}"), "-DACT=bf16".into()];
    compile("src/gpu/fast_kernels.cu", &flags, &out.join("fast.fatbin"))?;
    list_driver_functions(&out)
}
