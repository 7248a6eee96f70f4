//! Work that is done many times over on the same buffers: on a GPU, one captured graph.

use crate::{
    Engine, FastPath,
    engine::{Backend, CAPTURING},
    gpu::Replay,
};
use anyhow::Result;

/// Empty until its first use. It must not outlive the tensors of its step.
#[derive(Default)]
pub struct Graph(Option<Replay>);

impl Engine {
    /// Runs `step`, which must do the same operations on the same tensors whenever it comes with this `graph`.
    pub fn replay(&self, graph: &mut Graph, step: &dyn Fn() -> Result<()>) -> Result<()> {
        if let Some(replay) = &graph.0 {
            return replay();
        }
        // The first run is plain: it loads the kernels and does whatever else is done only once.
        step()?;
        if let Backend::Gpu(gpu) = &self.backend
            && self.fast.has(FastPath::Graphs)
            && self.profile.is_none()
        {
            CAPTURING.set(true);
            let captured = gpu.clone().capture(step);
            CAPTURING.set(false);
            graph.0 = Some(captured?);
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
    fn a_graph_repeats_its_step_without_calling_it_and_refuses_an_allocation() {
        for engine in Engine::all_for_cuda_kernels(Precision::F32).unwrap() {
            let [a, b] = [(); 2].map(|()| activation(&engine, &[1.0], (1, 1)));
            let (mut graph, calls) = (Graph::default(), Cell::new(0));
            let quadruple = || {
                calls.set(calls.get() + 1);
                engine.add(&b, &a, &a).and_then(|()| engine.add(&a, &b, &b))
            };
            (0..3).for_each(|_| engine.replay(&mut graph, &quadruple).unwrap());
            assert_eq!((values(&a), calls.get()), (vec![64.0], 2));
            assert!(engine.replay(&mut Graph::default(), &|| engine.activations(1, 1).map(drop)).is_err());
        }
    }
}
