//! Loads NVIDIA's driver when a GPU is first wanted, so that the programs start on a machine that has none.
//!
//! candle has cudarc link to libcuda. We define each of its functions ourselves, as a jump through a table, and the
//! linker then has no need of the library. build.rs takes their names from cuda.h.

use anyhow::{Result, anyhow};
use libloading::Library;
use std::{
    ffi::c_void,
    sync::{
        LazyLock,
        atomic::{AtomicPtr, Ordering},
    },
};

const CUDA_ERROR_NOT_INITIALIZED: u32 = 3;

/// Stands for each function until the driver is loaded, and for those that an older driver lacks.
extern "C" fn absent() -> u32 {
    CUDA_ERROR_NOT_INITIALIZED
}

macro_rules! forward {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        enum Function { $($name),* }

        const NAMES: &[&str] = &[$(stringify!($name)),*];

        $(
            // SAFETY: a jump leaves the arguments and the stack as the caller made them, whatever the signature.
            #[cfg(target_arch = "x86_64")]
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                std::arch::naked_asm!(
                    "jmp qword ptr [rip + {table} + {offset}]",
                    table = sym TARGETS,
                    offset = const Function::$name as usize * size_of::<usize>(),
                )
            }
        )*
    };
}

include!(concat!(env!("OUT_DIR"), "/driver_functions.rs"));

static TARGETS: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(absent as *mut c_void) }; NAMES.len()];

/// It is never unloaded.
static DRIVER: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: loading the driver runs only its own initialisers.
    let driver = unsafe { Library::new("libcuda.so.1") }?;
    for (name, target) in NAMES.iter().zip(&TARGETS) {
        // SAFETY: the address is only ever jumped to, by a caller that has the signature from cuda.h.
        if let Ok(function) = unsafe { driver.get::<*mut c_void>(name.as_bytes()) } {
            target.store(*function, Ordering::Release);
        }
    }
    Ok(driver)
});

/// Must come before any call to the driver.
pub(crate) fn load() -> Result<()> {
    DRIVER.as_ref().map(drop).map_err(|error| anyhow!("this machine has no NVIDIA driver ({error})"))
}
