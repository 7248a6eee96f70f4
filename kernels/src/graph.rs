//! Work that is done many times over on the same buffers: on a GPU, one captured graph.

use crate::{
    Engine, FastPath,
    engine::{Backend, CAPTURING},
    gpu::Replay,
};
use anyhow::Result;

/// Empty until its first use. It must not outlive the tensors of its step.
#[derive(Default)]
pub struct Graph {
    replay: Option<Replay>,
    has_failed: bool,
}

impl Graph {
    pub fn is_captured(&self) -> bool {
        self.replay.is_some()
    }
}

impl Engine {
    /// Runs `step`, which must do the same operations on the same tensors whenever it comes with this `graph`.
    pub fn replay(&self, graph: &mut Graph, step: &dyn Fn() -> Result<()>) -> Result<()> {
        if let Some(replay) = &graph.replay {
            return replay();
        }
        // The first run is plain: it loads the kernels and does whatever else is done only once.
        step()?;
        if let Backend::Gpu(gpu) = &self.backend
            && self.fast.has(FastPath::Graphs)
            && self.profile.is_none()
            && !graph.has_failed
        {
            CAPTURING.set(true);
            let captured = gpu.clone().capture(step);
            CAPTURING.set(false);
            if let Err(error) = &captured {
                log::warn!(
                    "warning: a CUDA graph could not be captured, so its kernels are launched singly: {error:#}"
                );
            }
            graph.has_failed = captured.is_err();
            graph.replay = captured.ok();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Precision, check::*};
    use std::cell::Cell;

    #[test]
    fn a_graph_repeats_its_step_without_calling_it() {
        for engine in Engine::all_for_cuda_kernels(Precision::F32).unwrap() {
            let [a, b] = [(); 2].map(|()| activation(&engine, &[1.0], (1, 1)));
            let (mut graph, calls) = (Graph::default(), Cell::new(0));
            let quadruple = || {
                calls.set(calls.get() + 1);
                engine.add(&b, &a, &a).and_then(|()| engine.add(&a, &b, &b))
            };
            (0..3).for_each(|_| engine.replay(&mut graph, &quadruple).unwrap());
            assert_eq!((values(&a), calls.get()), (vec![64.0], 2));
        }
    }

    #[test]
    fn a_step_that_cannot_be_captured_runs_plainly_once_for_each_call() {
        for engine in Engine::all_for_cuda_kernels(Precision::F32).unwrap() {
            let [a, b] = [(); 2].map(|()| activation(&engine, &[1.0], (1, 1)));
            let mut graph = Graph::default();
            let quadruple_and_allocate = || {
                engine.add(&b, &a, &a)?;
                engine.add(&a, &b, &b)?;
                engine.activations(1, 1).map(drop)
            };
            (0..3).for_each(|_| engine.replay(&mut graph, &quadruple_and_allocate).unwrap());
            assert_eq!((values(&a), graph.is_captured()), (vec![64.0], false));
        }
    }
}
