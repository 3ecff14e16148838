//! The test cases for mixture-of-experts and recurrent layers. Each runs several kernels in
//! sequence.

use super::cases::KernelCase;
use crate::error::Result;
use crate::ops::{
    Backend, Dtype, ExpertShape, NOTHING, Plan, Recall, RecurrentShape, RecurrentWeights, WINDOW,
};

/// What a token needs from the tokens before it: their convolution window, a state, and the trail
/// since that state.
#[derive(Clone)]
struct TokenHistory {
    window: [u32; WINDOW],
    state: u32,
    trail: Vec<u32>,
}

impl<B: Backend> KernelCase<B> {
    /// Every row chooses the first expert, so that it needs several batches, and no row chooses the
    /// last. The other logits take few distinct values, so that the routing has to break ties.
    pub fn mix_experts(mut self, dtypes: [Dtype; 3], shared: bool) -> Result<Vec<f32>> {
        const HIDDEN: usize = 512;
        let shape = ExpertShape { count: 6, chosen: 3, width: 256, normalised: shared };
        let sizes = [(shape.width, HIDDEN), (shape.width, HIDDEN), (HIDDEN, shape.width)];
        let [gate, up, down] =
            [0, 1, 2].map(|i| self.weights(dtypes[i], shape.count * sizes[i].0, sizes[i].1));
        let experts = self.backend.experts(shape, [gate?, up?, down?])?;
        let width = shape.count + usize::from(shared);
        let mut logits = self.backend.precise_rows(width)?;
        let mut input = self.backend.rows(HIDDEN)?;
        let mut out = self.backend.rows(HIDDEN)?;
        for rows in [3, 6, 37] {
            let mut values =
                Vec::from_iter((0..rows * width).map(|_| f32::from(self.random.i8(-2..2)) / 2.0));
            values.chunks_mut(width).for_each(|row| (row[0], row[shape.count - 1]) = (1.0, -1.5));
            self.backend.write(&mut logits, &values)?;
            self.fill(&mut input, rows * HIDDEN, 0.25)?;
            self.fill(&mut out, rows * HIDDEN, 4.0)?;
            let plan = self.plan(rows);
            self.backend.step(&plan, |ops| ops.mix_experts(&experts, &logits, &input, &mut out))?;
            self.record(&out, rows)?;
        }
        Ok(self.outputs)
    }

    /// Runs one chain of tokens that is as long as the longest trail, and then tokens that branch
    /// from recent ones. Some of those first fold their trail twice, the second time in place. The
    /// heads decay at very different rates.
    pub fn recur(mut self, shape: RecurrentShape) -> Result<Vec<f32>> {
        const LINE: usize = Recall::LONGEST_TRAIL + 1;
        const STEPS: [usize; 5] = [120, LINE - 120, 5, 7, 11];
        let weights = RecurrentWeights {
            convolution: self.values(WINDOW * shape.channels(), 1.0),
            rates: (0..shape.value_heads).map(|head| -0.002 * 8f32.powi(head as i32)).collect(),
            biases: self.values(shape.value_heads, 1.0),
            gains: self.values(shape.dim, 2.0),
        };
        let layer = self.backend.recurrent(shape, weights)?;
        let tokens = STEPS.iter().sum();
        let mut memory = self.backend.memory(&layer, tokens, tokens - LINE)?;
        let mut input = self.backend.rows(shape.input_width())?;
        let mut out = self.backend.rows(shape.output_width())?;
        let mut histories =
            vec![TokenHistory { window: [NOTHING; WINDOW], state: NOTHING, trail: Vec::new() }];
        for rows in STEPS {
            let mut plan = self.plan(rows);
            for row in 0..rows as u32 {
                let own = histories.len() - 1;
                let follows = if own < LINE { own } else { self.random.usize(own - 30..=own) };
                let mut history = histories[follows].clone();
                if history.trail.len() > Recall::LONGEST_TRAIL || own >= LINE && self.random.bool()
                {
                    for _ in 0..2 {
                        let into = (own - LINE) as u32;
                        let folded = history.trail.len() / 2;
                        recall(
                            &mut plan,
                            history.state,
                            history.trail.drain(..folded).as_slice(),
                            NOTHING,
                            into,
                        );
                        history.state = into;
                    }
                }
                recall(&mut plan, history.state, &history.trail, row, NOTHING);
                history.window[0] = own as u32;
                history.window.rotate_left(1);
                history.trail.push(own as u32);
                plan.windows.push(history.window);
                histories.push(history);
            }
            self.fill(&mut input, rows * shape.input_width(), 2.0)?;
            self.backend
                .step(&plan, |ops| ops.recur(&plan, &layer, &input, 1e-3, &mut memory, &mut out))?;
            self.record(&out, rows)?;
        }
        Ok(self.outputs)
    }
}

fn recall(plan: &mut Plan, state: u32, trail: &[u32], row: u32, into: u32) {
    let first_trace = plan.trails.len() as u32;
    let trace_count = trail.len() as u32;
    plan.trails.extend(trail);
    plan.recalls.push(Recall { state, first_trace, trace_count, row, into });
}
