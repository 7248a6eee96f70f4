//! The elements of CPU tensors as slices, without a copy. A slice runs from a view's first element to its last.

use anyhow::{Context, Result, anyhow, bail};
use candle_core::{CpuStorage, InplaceOp1, Layout, Storage, Tensor, WithDType};
use half::bf16;
use std::{cell::Cell, marker::PhantomData, ops::Deref, ops::Range};

fn extent(layout: &Layout) -> Range<usize> {
    let start = layout.start_offset();
    if layout.shape().elem_count() == 0 {
        return start..start;
    }
    start..start + 1 + layout.dims().iter().zip(layout.stride()).map(|(size, step)| (size - 1) * step).sum::<usize>()
}

struct Elements<Guard, T> {
    storage: Guard,
    range: Range<usize>,
    element: PhantomData<T>,
}

impl<Guard: Deref<Target = Storage>, T: WithDType> Deref for Elements<Guard, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &*self.storage {
            Storage::Cpu(cpu) => &cpu.as_slice().expect("`read` checked the type")[self.range.clone()],
            _ => unreachable!("`read` checked the device"),
        }
    }
}

pub(crate) fn read<T: WithDType>(tensor: &Tensor) -> Result<impl Deref<Target = [T]>> {
    if !tensor.device().is_cpu() || tensor.dtype() != T::DTYPE {
        bail!("expected {:?} on the CPU, found {tensor:?}", T::DTYPE);
    }
    let (storage, layout) = tensor.storage_and_layout();
    Ok(Elements { storage, range: extent(layout), element: PhantomData })
}

pub(crate) trait Writable: WithDType {
    fn elements(storage: &mut CpuStorage) -> Option<&mut [Self]>;
}

macro_rules! writable {
    ($($element:ty => $variant:ident),*) => {$(
        impl Writable for $element {
            fn elements(storage: &mut CpuStorage) -> Option<&mut [Self]> {
                if let CpuStorage::$variant(values) = storage { Some(values) } else { None }
            }
        }
    )*};
}
writable!(f32 => F32, bf16 => BF16, u32 => U32);

/// candle lends storage mutably only to an in-place operation.
struct Lend<'a>(&'a dyn Fn(&mut CpuStorage, &Layout));

impl InplaceOp1 for Lend<'_> {
    fn name(&self) -> &'static str {
        "lend"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        (self.0)(storage, layout);
        Ok(())
    }
}

/// Holds the storage's lock while `edit` runs, so `edit` must not touch another view of the same storage.
pub(crate) fn write<T: Writable, R>(tensor: &Tensor, edit: impl FnOnce(&mut [T]) -> R) -> Result<R> {
    let (edit, result) = (Cell::new(Some(edit)), Cell::new(None));
    tensor
        .inplace_op1(&Lend(&|storage, layout| {
            result.set(T::elements(storage).zip(edit.take()).map(|(values, edit)| edit(&mut values[extent(layout)])));
        }))
        .context("writing to a tensor")?;
    result.into_inner().ok_or_else(|| anyhow!("expected {:?}, found {tensor:?}", T::DTYPE))
}
