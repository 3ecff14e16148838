//! The trials of experts and of recurrent layers, each of which runs several kernels in a row.

use super::trials::Trial;
use crate::error::Result;
use crate::ops::{
    Backend, Dtype, ExpertShape, NOTHING, Plan, Recall, RecurrentShape, RecurrentWeights, WINDOW,
};

/// What a token leaves for those that follow it.
#[derive(Clone)]
struct Past {
    window: [u32; WINDOW],
    state: u32,
    trail: Vec<u32>,
}

impl<B: Backend> Trial<B> {
    /// Every row calls on the first expert, which so has several batches, and none on the last.
    /// The other logits are coarse, so there are ties at the edge of a choice.
    pub fn mix_experts(mut self, dtypes: [Dtype; 3], shared: bool) -> Result<Vec<f32>> {
        const HIDDEN: usize = 512;
        let shape = ExpertShape { count: 6, chosen: 3, width: 256, normalised: shared };
        let sizes = [(shape.width, HIDDEN), (shape.width, HIDDEN), (HIDDEN, shape.width)];
        let [gate, up, down] =
            [0, 1, 2].map(|i| self.weights(dtypes[i], shape.count * sizes[i].0, sizes[i].1));
        let (experts, width) =
            (self.backend.experts(shape, [gate?, up?, down?])?, shape.count + usize::from(shared));
        let mut logits = self.backend.precise_rows(width)?;
        let (mut input, mut out) = (self.backend.rows(HIDDEN)?, self.backend.rows(HIDDEN)?);
        for rows in [3, 6, 37] {
            let mut values =
                Vec::from_iter((0..rows * width).map(|_| f32::from(self.random.i8(-2..2)) / 2.0));
            values.chunks_mut(width).for_each(|row| (row[0], row[shape.count - 1]) = (1.0, -1.5));
            self.backend.write(&mut logits, &values)?;
            self.fill(&mut input, rows * HIDDEN, 0.25)?;
            self.fill(&mut out, rows * HIDDEN, 4.0)?;
            let plan = self.plan(rows);
            self.backend.step(&plan, |ops| ops.mix_experts(&experts, &logits, &input, &mut out))?;
            self.look(&out, rows)?;
        }
        Ok(self.seen)
    }

    /// A line of tokens as long as a trail can be, then tokens that follow any earlier one, some of
    /// them after two folds, of which the second is in place. Heads decay at very different rates.
    pub fn recur(mut self, shape: RecurrentShape) -> Result<Vec<f32>> {
        const LINE: usize = Recall::LONGEST_TRAIL + 1;
        const STEPS: [usize; 5] = [120, LINE - 120, 5, 7, 11];
        let weights = RecurrentWeights {
            convolution: self.values(WINDOW * shape.channels(), 1.0),
            rates: (0..shape.value_heads).map(|head| -0.002 * 8f32.powi(head as i32)).collect(),
            biases: self.values(shape.value_heads, 1.0),
            gains: self.values(shape.dim, 2.0),
        };
        let (layer, tokens) = (self.backend.recurrent(shape, weights)?, STEPS.iter().sum());
        let mut memory = self.backend.memory(&layer, tokens, tokens - LINE)?;
        let (mut input, mut out) =
            (self.backend.rows(shape.input_width())?, self.backend.rows(shape.output_width())?);
        let mut pasts = vec![Past { window: [NOTHING; WINDOW], state: NOTHING, trail: Vec::new() }];
        for rows in STEPS {
            let mut plan = self.plan(rows);
            for row in 0..rows as u32 {
                let own = pasts.len() - 1;
                let follows = if own < LINE { own } else { self.random.usize(own - 30..=own) };
                let mut past = pasts[follows].clone();
                if past.trail.len() > Recall::LONGEST_TRAIL || own >= LINE && self.random.bool() {
                    for _ in 0..2 {
                        let (into, folded) = ((own - LINE) as u32, past.trail.len() / 2);
                        recall(
                            &mut plan,
                            past.state,
                            past.trail.drain(..folded).as_slice(),
                            NOTHING,
                            into,
                        );
                        past.state = into;
                    }
                }
                recall(&mut plan, past.state, &past.trail, row, NOTHING);
                past.window[0] = own as u32;
                past.window.rotate_left(1);
                past.trail.push(own as u32);
                plan.windows.push(past.window);
                pasts.push(past);
            }
            self.fill(&mut input, rows * shape.input_width(), 2.0)?;
            self.backend
                .step(&plan, |ops| ops.recur(&plan, &layer, &input, 1e-3, &mut memory, &mut out))?;
            self.look(&out, rows)?;
        }
        Ok(self.seen)
    }
}

fn recall(plan: &mut Plan, state: u32, trail: &[u32], row: u32, into: u32) {
    let (first_trace, trace_count) = (plan.trails.len() as u32, trail.len() as u32);
    plan.trails.extend(trail);
    plan.recalls.push(Recall { state, first_trace, trace_count, row, into });
}
