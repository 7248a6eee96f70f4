//! The whole net beside a reference in f64, which takes each sequence alone and a token at a time.

use super::*;
use crate::{Heads, Precision, Row, Span, check::*};

const EPSILON: f64 = 0.01;
/// It divides nothing evenly, and its heads of values share keys.
const RAGGED: DeltaHeads = DeltaHeads { keys: 2, values: 4, key_width: 5, value_width: 7, taps: 4 };

struct Reference {
    heads: DeltaHeads,
    convolution: Vec<f64>,
    decay: Vec<f64>,
    norm: Vec<f64>,
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

impl Reference {
    /// Its first head forgets over some hundred tokens, and its fourth within a few.
    fn new(heads: DeltaHeads) -> Self {
        let rates = (0..heads.values).map(|head| 4f64.powi(head as i32 % 4 - 3));
        Self {
            heads,
            convolution: random(5, heads.taps * heads.channels()),
            decay: rates.chain(random(6, heads.values)).collect(),
            norm: random(7, heads.value_width),
        }
    }

    fn on(&self, engine: &Engine) -> DeltaNet {
        let heads = self.heads;
        DeltaNet {
            heads,
            convolution: typed(engine, &self.convolution, (heads.taps, heads.channels()), DType::F32),
            decay: typed(engine, &self.decay, (2, heads.values), DType::F32),
            norm: typed(engine, &self.norm, heads.value_width, DType::F32),
            epsilon: EPSILON as f32,
        }
    }

    /// The output for each of one sequence's rows of the projection.
    fn sequence(&self, rows: &[&[f64]]) -> Vec<Vec<f64>> {
        let heads @ DeltaHeads { keys, values, key_width, value_width, taps } = self.heads;
        let mut states = vec![vec![vec![0.0; key_width]; value_width]; values];
        let mut outputs = Vec::new();
        for (position, row) in rows.iter().enumerate() {
            let channel = |c: usize| {
                let tap =
                    |back: usize| self.convolution[(taps - 1 - back) * heads.channels() + c] * rows[position - back][c];
                let sum: f64 = (0..taps.min(position + 1)).map(tap).sum();
                sum * sigmoid(sum)
            };
            let channels: Vec<f64> = (0..heads.channels()).map(channel).collect();
            let unit = |head: usize| {
                let x = &channels[head * key_width..][..key_width];
                let length = (dot(x, x) + 1e-6).sqrt();
                Vec::from_iter(x.iter().map(|x| x / length))
            };
            let mut output = Vec::new();
            for (head, state) in states.iter_mut().enumerate() {
                let query = unit(head * keys / values);
                let key = unit(keys + head * keys / values);
                let strength = sigmoid(row[heads.logits_start() + head]);
                let input = row[heads.logits_start() + values + head] + self.decay[values + head];
                let decay = (-self.decay[head] * input.exp().ln_1p()).exp();
                let mut read = Vec::new();
                for (column, value) in state.iter_mut().zip(&channels[2 * keys * key_width + head * value_width..]) {
                    column.iter_mut().for_each(|x| *x *= decay);
                    let change = strength * (value - dot(column, &key));
                    column.iter_mut().zip(&key).for_each(|(x, key)| *x += key * change);
                    read.push(dot(column, &query) / (key_width as f64).sqrt());
                }
                let rms = (dot(&read, &read) / value_width as f64 + EPSILON).sqrt();
                let gates = &row[heads.channels() + head * value_width..];
                output.extend((0..value_width).map(|i| read[i] / rms * self.norm[i] * gates[i] * sigmoid(gates[i])));
            }
            outputs.push(output);
        }
        outputs
    }

    /// Each branch computes its prefix again.
    fn packed(&self, projected: &[f64], spans: &[Span]) -> Vec<f64> {
        let mut rows = projected.chunks(self.heads.projected_width());
        let mut outputs = Vec::new();
        for span in spans {
            let prefix: Vec<_> = rows.by_ref().take(span.prefix).collect();
            outputs.extend(self.sequence(&prefix));
            for &length in &span.branches {
                let whole: Vec<_> = prefix.iter().copied().chain(rows.by_ref().take(length)).collect();
                outputs.extend(self.sequence(&whole).split_off(span.prefix));
            }
        }
        outputs.concat()
    }
}

/// Compares the gradient with central differences, for every `step`th number of the projection.
fn check_packed(heads: DeltaHeads, spans: &[(usize, Vec<usize>)], step: usize) {
    let spans: Vec<_> = spans.iter().cloned().map(|(prefix, branches)| Span { prefix, branches }).collect();
    let t: usize = spans.iter().map(Span::tokens).sum();
    let reference = Reference::new(heads);
    let projected = random(1, t * heads.projected_width());
    let dy = random(2, t * heads.value_columns());
    let y = reference.packed(&projected, &spans);
    let slope = |place: usize| {
        let moved = |distance: f64| {
            let mut moved = projected.clone();
            moved[place] += distance;
            dot(&reference.packed(&moved, &spans), &dy)
        };
        (moved(1e-5) - moved(-1e-5)) / 2e-5
    };
    let slopes: Vec<f64> = (0..projected.len()).step_by(step).map(slope).collect();

    let mut exact_gradient = None;
    for engine in engines() {
        let net = reference.on(&engine);
        let segments = engine.segments(&spans, heads, None).unwrap();
        let projected = activation(&engine, &projected, (t, heads.projected_width()));
        let out = product_input(&engine, t, heads.value_columns());
        let now = engine.delta_activations(t, heads).unwrap();
        engine.delta_net(&out, &projected, &now, &net, &segments, None).unwrap();
        assert_close(&engine, &out, &y);

        let dy = activation(&engine, &dy, (t, heads.value_columns()));
        let gradient = engine.delta_net_backward(&projected, &now, &net, &segments, &dy).unwrap();
        // The first engine is in f32. The others must match all of its gradient.
        let exact = exact_gradient.get_or_insert_with(|| {
            let sampled: Vec<f64> = values(&gradient).into_iter().step_by(step).collect();
            assert_close(&engine, &typed(&engine, &sampled, sampled.len(), DType::F32), &slopes);
            values(&gradient)
        });
        assert_close(&engine, &gradient, exact);
    }
}

#[test]
fn value_and_gradient_match_the_reference_through_forks() {
    // Prefixes and branches that are shorter than the convolution.
    check_packed(RAGGED, &[(5, vec![3, 0, 1]), (1, vec![2, 2]), (2, vec![])], 1);
}

#[test]
fn across_chunks_too() {
    check_packed(DeltaHeads { keys: 1, values: 2, ..RAGGED }, &[(70, vec![66, 2]), (64, vec![1])], 13);
}

#[test]
fn at_qwens_widths_too_and_across_strips() {
    check_packed(DeltaHeads { keys: 1, values: 2, key_width: 128, value_width: 128, taps: 4 }, &[(3, vec![2, 1])], 17);
    check_packed(DeltaHeads { keys: 1, values: 1, key_width: 70, value_width: 65, taps: 2 }, &[(3, vec![2, 1])], 7);
}

#[test]
fn rows_fork_their_prompts_states_and_go_on_from_their_own() {
    let heads = RAGGED;
    let reference = Reference::new(heads);
    let all = random(1, 40 * heads.projected_width());
    let tokens: Vec<&[f64]> = all.chunks(heads.projected_width()).collect();
    // The slot of each prompt's state, and its tokens. Each sequence has one of them, a slot, and tokens of its own.
    let prompts = [(3, &tokens[..5]), (1, &tokens[5..6]), (0, &tokens[..0])];
    let sequences = [(0, 2, &tokens[10..]), (0, 0, &tokens[20..]), (1, 5, &tokens[30..]), (2, 4, &tokens[35..])];
    // The sequence of each row of a step. A repeated one reads several tokens, and `None` is a finished row.
    let steps: [&[Option<usize>]; 3] = [
        &[Some(0), Some(1), Some(1), Some(2), Some(3), None],
        &[Some(0), Some(0), Some(0), Some(0), Some(0), None, Some(2), Some(3), Some(3)],
        &[Some(0), Some(1), Some(2), Some(3)],
    ];
    for engine in engines() {
        let net = reference.on(&engine);
        let states = engine.states(heads, 6).unwrap();
        let run = |inputs: &[&[f64]], segments: &Segments| {
            let projected = activation(&engine, &inputs.concat(), (inputs.len(), heads.projected_width()));
            let y = product_input(&engine, inputs.len(), heads.value_columns());
            let now = engine.delta_activations(inputs.len(), heads).unwrap();
            engine.delta_net(&y, &projected, &now, &net, segments, Some(&states)).unwrap();
            y
        };
        let spans = [5, 1].map(|prefix| Span { prefix, branches: Vec::new() });
        run(&tokens[..6], &engine.segments(&spans, heads, Some(&[3, 1])).unwrap());

        let mut lengths = [0; 4];
        for step in steps {
            let mut rows = Vec::new();
            let mut inputs = Vec::new();
            let mut expected = Vec::new();
            for sequence in step {
                let Some(sequence) = *sequence else {
                    // It names a slot in use, which it must leave alone.
                    rows.push(Row::idle());
                    inputs.push(tokens[0]);
                    expected.extend(reference.sequence(&tokens[..1]).concat());
                    continue;
                };
                let (prompt, own_state, own) = sequences[sequence];
                let (prompt_state, prompt) = prompts[prompt];
                lengths[sequence] += 1;
                let mut row = Row::new(0, 1);
                row.prompt_length = prompt.len() as u32;
                row.own_length = lengths[sequence] as u32;
                row.prompt_state = prompt_state;
                row.own_state = own_state;
                rows.push(row);
                inputs.push(own[lengths[sequence] - 1]);
                expected.extend(reference.sequence(&[prompt, &own[..lengths[sequence]]].concat()).pop().unwrap());
            }
            let on_device = engine.rows(rows.len(), 1, Heads::new(1, 1, 2), 2, &[]).unwrap();
            on_device.write(&mut rows, &[0]).unwrap();
            let segments = engine.segments_for_rows(20, heads).unwrap().first(rows.len()).unwrap();
            engine.segment_rows(&segments, &on_device).unwrap();
            assert_close(&engine, &run(&inputs, &segments), &expected);
        }
    }
}

#[test]
fn a_gpu_refuses_heads_that_its_threads_cannot_hold() {
    let heads = DeltaHeads { key_width: 256, ..RAGGED };
    let refusal = Engine::emulated(Precision::F32).unwrap().delta_activations(1, heads).err().unwrap();
    assert!(refusal.to_string().contains("at most 128"));
}
