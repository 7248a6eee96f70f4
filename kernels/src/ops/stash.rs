//! Activations that the sampler keeps for the update, by cache slot. For a CPU: a GPU has no room for them.

use crate::{
    Engine, Precision,
    cpu::{Isa, each_row, math::bf16_bits},
    engine::Backend,
    host,
};
use anyhow::{Result, bail, ensure};
use candle_core::{DType, Tensor};
use half::bf16;

/// Rows worth handing to another thread.
const TASK_ROWS: usize = 8;

/// [slots, width]: several activations side by side. A slot holds nothing until it is written.
pub struct Stash(Tensor);

/// Calls `fill(index, row)` on the rows that `slots` name, which rise. `rows` starts at slot `first`.
fn each_slot<T: Send>(
    rows: &mut [T],
    width: usize,
    (first, slots): (usize, &[u32]),
    index: usize,
    fill: &(impl Fn(usize, &mut [T]) + Sync),
) {
    if slots.len() <= TASK_ROWS {
        return (index..)
            .zip(slots)
            .for_each(|(index, slot)| fill(index, &mut rows[(*slot as usize - first) * width..][..width]));
    }
    let (early, late) = slots.split_at(slots.len() / 2);
    let (top, bottom) = rows.split_at_mut((late[0] as usize - first) * width);
    rayon::join(
        || each_slot(top, width, (first, early), index, fill),
        || each_slot(bottom, width, (late[0] as usize, late), index + early.len(), fill),
    );
}

impl Engine {
    fn stash_isa(&self) -> Result<Isa> {
        let Backend::Cpu(isa) = self.backend else { bail!("only a CPU keeps the sampler's activations") };
        Ok(isa)
    }

    /// In bf16 precision it rounds what it holds, unless it is `exact`.
    pub fn stash(&self, slots: usize, width: usize, exact: bool) -> Result<Stash> {
        let dtype = if self.precision == Precision::Bf16 && !exact { DType::BF16 } else { DType::F32 };
        Ok(Stash(self.output((slots, width), dtype)?))
    }

    /// Stores the first rows of `parts` side by side, one for each of `slots`, which must rise.
    pub fn save<'a>(
        &self,
        Stash(stash): &Stash,
        parts: impl IntoIterator<Item = &'a Tensor>,
        slots: &[u32],
    ) -> Result<()> {
        let (_timer, isa, (count, width), mut column) = (self.timer("stash"), self.stash_isa()?, stash.dims2()?, 0);
        ensure!(
            slots.is_sorted_by(|a, b| a < b) && slots.last().is_none_or(|last| (*last as usize) < count),
            "bad slots"
        );
        for part in parts {
            let (w, values): (usize, &[f32]) = (part.dim(1)?, &host::read(part)?);
            if stash.dtype() == DType::F32 {
                let copy = |row: usize, out: &mut [f32]| out[column..][..w].copy_from_slice(&values[row * w..][..w]);
                host::write(stash, |rows| each_slot(rows, width, (0, slots), 0, &copy))?;
            } else {
                let round = |row: usize, out: &mut [bf16]| {
                    isa.vectorised(
                        #[inline(always)]
                        || {
                            for (out, value) in out[column..][..w].iter_mut().zip(&values[row * w..]) {
                                *out = bf16::from_bits(bf16_bits(*value) as u16);
                            }
                        },
                    );
                };
                host::write(stash, |rows| each_slot(rows, width, (0, slots), 0, &round))?;
            }
            column += w;
        }
        Ok(())
    }

    /// Fills `parts` with what `save` stored in `slots`, in any order.
    pub fn restore<'a>(
        &self,
        parts: impl IntoIterator<Item = &'a Tensor>,
        Stash(stash): &Stash,
        slots: &[u32],
    ) -> Result<()> {
        let (_timer, isa, width, mut column) = (self.timer("stash"), self.stash_isa()?, stash.dim(1)?, 0);
        for part in parts {
            let (w, start) = (part.dim(1)?, |row: usize| slots[row] as usize * width + column);
            if stash.dtype() == DType::F32 {
                let stash: &[f32] = &host::read(stash)?;
                each_row!(isa, part, w, w, |row, out| out.copy_from_slice(&stash[start(row)..][..w]));
            } else {
                let stash: &[bf16] = &host::read(stash)?;
                each_row!(isa, part, w, w, |row, out| for (out, value) in out.iter_mut().zip(&stash[start(row)..]) {
                    *out = f32::from_bits(u32::from(value.to_bits()) << 16);
                });
            }
            column += w;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::check::*;

    #[test]
    fn rows_come_back_from_their_slots() {
        let slots: Vec<u32> = (0..20).map(|row| 3 * row + 1).collect();
        for engine in engines().iter().filter(|engine| !engine.is_gpu()) {
            let (stash, saved) = (engine.stash(60, 40, false).unwrap(), [37, 3].map(|w| random(w as u64, 21 * w)));
            let [wide, narrow] = saved.each_ref().map(|values| activation(engine, values, (21, values.len() / 21)));
            engine.save(&stash, [&wide, &narrow], &slots).unwrap();
            let restored = [37, 3].map(|w| engine.activations(2, w).unwrap());
            engine.restore(&restored, &stash, &[58, 4]).unwrap();
            for ((restored, saved), w) in restored.iter().zip(saved).zip([37, 3]) {
                assert_eq!(values(restored), [&saved[19 * w..][..w], &saved[w..][..w]].concat());
            }
            assert!(engine.save(&stash, [&wide], &[2, 2]).is_err());
        }
    }
}
