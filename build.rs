//! With the `cuda` feature, compiles kernels/ into one fat binary, which the program embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const CAPABILITIES: [&str; 5] = ["80", "86", "89", "90", "120"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_some()
        && let Err(message) = compile()
    {
        message.lines().for_each(|line| println!("cargo::error={line}"));
    }
}

/// Makes machine code for `CUDA_COMPUTE_CAP`, or else for each capability that this nvcc knows, and
/// PTX that the driver can compile for any other GPU.
fn compile() -> Result<(), String> {
    println!("cargo::rerun-if-changed=kernels");
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let known = run(Command::new("nvcc").arg("--list-gpu-code"))?;
    let is_known =
        |capability: &String| known.lines().any(|code| code == format!("sm_{capability}"));
    let wanted = match env::var("CUDA_COMPUTE_CAP") {
        Ok(capability) => vec![capability.replace('.', "")],
        Err(_) => CAPABILITIES.map(String::from).into(),
    };
    let targets = wanted.into_iter().filter(is_known);
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo set no OUT_DIR")?);
    run(Command::new("nvcc")
        .args(["kernels/all.cu", "--fatbin", "-std=c++17", "--threads=0", "-lineinfo"])
        .args(targets.map(|target| format!("-gencode=arch=compute_{target},code=sm_{target}")))
        .args(["-gencode=arch=compute_80,code=compute_80", "-o"])
        .arg(out.join("kernels.fatbin")))
    .map(drop)
}

fn run(nvcc: &mut Command) -> Result<String, String> {
    let output = nvcc.output().map_err(|error| {
        format!(
            "cannot run nvcc ({error}); install the CUDA toolkit and put its bin folder on PATH"
        )
    })?;
    if !output.status.success() {
        return Err(format!("nvcc failed:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
