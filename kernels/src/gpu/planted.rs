//! Faults that can be planted in the emulator's kernels, to show that the checks catch them.

use anyhow::{Result, ensure};

pub(crate) struct Fault {
    pub name: &'static str,
    file: &'static str,
    /// An expression that stands once in that file, and its faulty version.
    right: &'static str,
    wrong: &'static str,
}

const fn fault(name: &'static str, file: &'static str, right: &'static str, wrong: &'static str) -> Fault {
    Fault { name, file, right, wrong }
}

/// Each name starts with its fast path's, or with `delta_net`.
pub(crate) const FAULTS: &[Fault] = &[
    fault("flash_attention: no wait for the keys", "tiles.cu", "wait_for_copies<1>()", "void()"),
    fault("flash_attention: no shrinking", "tiles.cu", "exp2f(top[half] - new_top)", "1.0f"),
    fault(
        "flash_attention: sees a sibling",
        "flash_attention.cu",
        "token >= ends[min(key, tokens - 1)]",
        "token > ends[min(key, tokens - 1)]",
    ),
    fault("flash_attention: dq does not wait", "flash_attention.cu", "wait_for_copies<1>()", "wait_for_copies<2>()"),
    fault("flash_attention: dq lacks its mean", "flash_attention.cu", "mean[element / 2]", "0.0f"),
    fault(
        "flash_attention: dk skips its own token",
        "flash_attention.cu",
        "key * tree.group",
        "(key + 1) * tree.group",
    ),
    fault("flash_attention: loses a share", "flash_attention.cu", "tile.first_item", "tile.end_item - 1"),
    fault("flash_attention: sees past its window", "flash_attention.cu", "key < own_floors[element / 2]", "false"),
    fault("flash_attention: dk ignores the window", "flash_attention.cu", "tree.floors[row / tree.group]", "0"),
    fault("mma_decode: sees too much prompt", "mma_decode.cu", "start + key < own_first[i % 4 / 2]", "false"),
    fault("mma_decode: sees too many own keys", "mma_decode.cu", "own_column(n, element) >= hidden", "true"),
    fault("mma_decode: unmasked prompt", "mma_decode.cu", "filled >= TILE", "true"),
    fault("mma_decode: unmasked own keys", "mma_decode.cu", "own_column(n, element) < filled", "true"),
    fault("mma_decode: swapped halves", "mma_decode.cu", "n % 2 == 0", "n % 2 == 1"),
    fault(
        "mma_decode: loses a part",
        "mma_decode.cu",
        "min(splits, ((int)row.prompt_length + PAGE - 1) / PAGE)",
        "min(1, (int)row.prompt_length)",
    ),
    fault("mma_decode: loses a long answer's pages", "mma_decode.cu", "min(own_splits, read_before / PAGE)", "0"),
    fault("wide_kernels: norm without its weight", "wide.cu", "x.of[i] * scale * w.of[i]", "x.of[i] * scale"),
    fault("wide_kernels: sum without a term", "wide.cu", "left.of[i] + right.of[i]", "left.of[i] + 0.0f"),
    fault("wide_kernels: norm's gradient lacks the bypass", "wide.cu", "bypassed.of[i]", "0.0f"),
    fault(
        "wide_kernels: gate for up",
        "wide.cu",
        "gate.of[i] * open.of[i] * up.of[i]",
        "up.of[i] * open.of[i] * up.of[i]",
    ),
    fault("wide_kernels: gate's slope", "wide.cu", "1.0f - open.of[i]", "open.of[i] + 0.0f"),
    fault("wide_kernels: rope without bias", "wide.cu", "added.of[i]", "0.0f"),
    fault("wide_kernels: rope's gradient turns on", "wide.cu", "-1.0f", "1.0f"),
    fault("delta_net: no fork", "delta_net/rule.cu", "segment.from != NONE", "false"),
    fault(
        "delta_net: loses a branch",
        "delta_net/rule_backward.cu",
        "segment.first_branch",
        "segment.first_branch + 1",
    ),
    fault("delta_net: forgets its inputs", "delta_net/segments.cu", "slot == NONE", "true"),
    fault("fp8: exponent's bias", "fp8.cu", "120 << 3", "121 << 3"),
];

/// The variable that names the fault to switch on, by its place in `FAULTS`. So one build serves for all.
pub(crate) const VARIABLE: &str = "STRETCH_PLANTED_FAULT";

pub(crate) fn plant(file: &str, source: &str) -> Result<String> {
    let mut source = source.to_string();
    for (number, Fault { name, right, wrong, .. }) in FAULTS.iter().enumerate().filter(|(_, fault)| fault.file == file)
    {
        ensure!(source.matches(right).count() == 1, "{file} has no one place for the fault `{name}`");
        source = source.replace(right, &format!("(planted == {number} ? ({wrong}) : ({right}))"));
    }
    Ok(source)
}
