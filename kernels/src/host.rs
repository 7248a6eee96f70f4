//! The elements of CPU tensors as slices, without a copy. A slice runs from a view's first element to its last.

use anyhow::{Result, bail};
use candle_core::{CpuStorage, Layout, Storage, Tensor, WithDType};
use half::bf16;
use parking_lot::RwLockReadGuard;
use std::{marker::PhantomData, ops::Deref, ops::Range};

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
writable!(f32 => F32, bf16 => BF16, u8 => U8, u32 => U32, f64 => F64);

/// Holds the storage's lock while `edit` runs, so `edit` must not touch another view of the same storage.
pub(crate) fn write<T: Writable, R>(tensor: &Tensor, edit: impl FnOnce(&mut [T]) -> R) -> Result<R> {
    // candle's own way to write, an in-place operation, allocates on each call.
    let lock = RwLockReadGuard::rwlock(&tensor.storage_and_layout().0);
    if let Storage::Cpu(storage) = &mut *lock.write()
        && let Some(values) = T::elements(storage)
    {
        return Ok(edit(&mut values[extent(tensor.layout())]));
    }
    bail!("expected {:?} on the CPU, found {tensor:?}", T::DTYPE)
}
