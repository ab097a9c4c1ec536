//! What the text of an error says about the device behind it.

/// CUDA's codes 700 to 719, 214, 220, 226, 721, 810 and 911, by name as JAX prints them and by
/// text as PyTorch does, and a TPU's halts. Every later call in the process fails too.
const STICKY: &[&str] = &[
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "an illegal memory access was encountered",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
    "the launch timed out and was terminated",
    "CUDA_ERROR_ASSERT",
    "device-side assert triggered",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "hardware stack error",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "an illegal instruction was encountered",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "misaligned address",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "operation not supported on global/shared address space",
    "CUDA_ERROR_INVALID_PC",
    "invalid program counter",
    "CUDA_ERROR_LAUNCH_FAILED",
    "unspecified launch failure",
    "CUDA_ERROR_ECC_UNCORRECTABLE",
    "uncorrectable ECC error encountered",
    "CUDA_ERROR_NVLINK_UNCORRECTABLE",
    "uncorrectable NVLink error",
    "CUDA_ERROR_CONTAINED",
    "CUDA_ERROR_TENSOR_MEMORY_LEAK",
    "CUDA_ERROR_MPS_CLIENT_TERMINATED",
    "CUDA_ERROR_EXTERNAL_DEVICE",
    "TEST SUITE EARLY TERMINATION",
    "Core halted unexpectedly",
    "Accelerator device halted prematurely",
];

const BUSY: &[&str] = &[
    "The TPU is already in use",
    "already in use by another process probably owned by another user",
    "Internal error when accessing libtpu multi-process lockfile",
    "CUDA_ERROR_DEVICE_UNAVAILABLE",
    "CUDA-capable device(s) is/are busy or unavailable",
];

/// The words that show that the process's device context is beyond repair.
pub fn sticky_error(text: &str) -> Option<&'static str> {
    STICKY.iter().copied().find(|sign| text.contains(sign))
}

/// The line that says that another process holds the device.
pub fn busy_device(text: &str) -> Option<String> {
    let says_so = |line: &&str| {
        let names_node = line.contains("/dev/vfio/") || line.contains("/dev/accel");
        BUSY.iter().any(|sign| line.contains(sign))
            || (names_node && line.contains("Device or resource busy"))
    };
    // The last, since a traceback's earlier lines are source code.
    let line = text.lines().rfind(says_so)?;
    Some(chipherd_model::text::first_line(line.trim_start_matches("E ").trim()).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_is_not_sticky() {
        assert_eq!(sticky_error("CUDA_ERROR_OUT_OF_MEMORY: out of memory"), None);
        assert!(sticky_error("RuntimeError: CUDA error: device-side assert triggered").is_some());
    }

    #[test]
    fn only_a_busy_device_node_is_a_busy_device() {
        assert_eq!(busy_device("OSError: [Errno 16] Device or resource busy: '/mnt/data'"), None);
        let line = "TPU initialization failed: open(/dev/vfio/2): Device or resource busy";
        assert_eq!(busy_device(&format!("x\nE   {line}\ny")).unwrap(), line);
    }
}
