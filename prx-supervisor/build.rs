//! Builds this crate a second time, as a static, position-independent program. It needs no C library, so it runs in
//! any container image. Stable Cargo cannot depend on another package's binary, so this calls rustc itself.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rustc-check-cfg=cfg(standalone)");
    println!("cargo::rerun-if-changed=src");
    let get_variable = |name| env::var_os(name).ok_or_else(|| format!("cargo did not set {name}"));
    let mut rustc = Command::new(get_variable("RUSTC")?);
    rustc.args(["src/lib.rs", "--edition=2024", "--crate-name=prx_supervisor", "--crate-type=bin", "--cfg=standalone"]);
    rustc.arg("--target").arg(get_variable("TARGET")?);
    rustc.arg("-o").arg(PathBuf::from(get_variable("OUT_DIR")?).join("supervisor"));
    for option in ["panic=abort", "opt-level=s", "lto", "codegen-units=1", "strip=symbols", "relocation-model=pie"] {
        rustc.args(["-C", option]);
    }
    rustc.arg("-Clink-args=-nostartfiles -nostdlib -static-pie");
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if rustc.status()?.success() { Ok(()) } else { Err("rustc cannot build the supervisor's executable".into()) }
}
