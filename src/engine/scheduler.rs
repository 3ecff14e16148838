//! The continuous-batching scheduler. Each step schedules rows, adds draft tokens, runs the model,
//! and accepts the sampled tokens.
//!
//! Branches are served oldest first. Each one walks down the KV tree along its tokens, reusing the
//! nodes that exist and adding rows for those that do not. This one mechanism covers prefill,
//! prefix caching, and recomputation after eviction. It also covers *twins*, which are branches
//! that have generated the same tokens so far and so share their rows.
//!
//! The scheduler handles only slot numbers. The model owns all tensors.

use std::collections::HashMap;
use std::time::Instant;

use super::batch::{Batch, StepLayout};
use super::branch::{Appended, Branch, DecodeJob, Reply};
use super::cost_model::StepCostModel;
use super::draft::{DraftToken, Drafter};
use super::recurrent::RecurrentCache;
use super::tree::{Cursor, KvTree, Slot};
use crate::error::{Error, Result};
use crate::generation::{Cost, TURN_TOKENS, Ticket};
use crate::model::{Forward, ModelLimits};

/// The most draft tokens that one branch proposes in a step.
const MAX_DRAFT_TOKENS: usize = 24;
/// The slots that are reserved for each decoding branch when a new prompt is admitted. Without
/// them, the new branch would be preempted as soon as its prefill ended.
const HEADROOM: usize = 16;
/// The average number of recurrent traces that a decoding branch holds.
const MEAN_TRAIL: usize = 64;

/// The scheduler's optimisations. Each can be switched off to measure its effect, and none changes
/// which tokens are sampled.
#[derive(Debug, Clone, Copy)]
pub struct Techniques {
    /// Whether branches share the nodes of a common prefix. Switching this off also switches off
    /// `twins`.
    pub sharing: bool,
    /// Whether branches also share nodes within their replies, and not only within their prompts.
    pub twins: bool,
    /// A fixed draft length, or `None` to let the cost model choose the length at each step.
    pub draft: Option<usize>,
}

impl Default for Techniques {
    fn default() -> Self {
        Self { sharing: true, twins: true, draft: None }
    }
}

pub struct BatchScheduler {
    model: Box<dyn Forward>,
    limits: ModelLimits,
    techniques: Techniques,
    tree: KvTree,
    /// This is `None` unless the model has recurrent layers.
    recurrent: Option<RecurrentCache>,
    /// The running branches, oldest first.
    branches: Vec<Branch>,
    drafter: Drafter,
    cost_model: StepCostModel,
    tickets: u64,
    /// The token counts of the branches that have ended, and the steps and time of all branches.
    spent: Cost,
}

/// The branches that are at the same node in this step, and so sample from the same row.
struct TwinGroup {
    /// The index of each branch, with the index of its first draw.
    members: Vec<(usize, usize)>,
    /// The shared node, followed by the nodes of its draft tokens.
    rows: Vec<Slot>,
    draft_tokens: Vec<DraftToken>,
    /// Keeps the draft's nodes from being evicted during the step.
    cursor: Cursor,
}

impl BatchScheduler {
    pub fn new(model: Box<dyn Forward>, techniques: Techniques) -> Self {
        let limits = model.limits();
        let tree = KvTree::new(limits.slots);
        let cost_model = StepCostModel::new(limits.cheap_rows);

        let recurrent = RecurrentCache::new(limits.traces, limits.states);
        Self {
            model,
            limits,
            techniques,
            tree,
            recurrent,
            branches: Vec::new(),
            drafter: Drafter::default(),
            cost_model,
            tickets: 0,
            spent: Cost::default(),
        }
    }

    /// Returns the most tokens that a prompt and its reply can have together.
    pub fn context(&self) -> usize {
        self.limits.context.min(self.limits.slots)
    }

    pub fn limits(&self) -> ModelLimits {
        self.limits
    }

    /// Returns how many branches make full use of a step, limited to the number that the cache has
    /// space for.
    pub fn concurrency(&self) -> usize {
        let ModelLimits { cheap_rows, slots, traces, .. } = self.limits;
        let trails = if traces > 0 { traces / MEAN_TRAIL } else { usize::MAX };
        (4 * cheap_rows).min(slots / TURN_TOKENS).min(trails).max(1)
    }

    pub fn cost(&self) -> Cost {
        let graph_steps = self.model.replays().map_or(0, |replays| replays.replayed);
        let mut cost = Cost { graph_steps, ..self.spent };
        self.branches.iter().for_each(|branch| cost += tokens_of(branch));
        cost
    }

    pub fn spent_on(&self, ticket: Ticket) -> Option<Cost> {
        let index = self.branches.binary_search_by_key(&ticket, |branch| branch.ticket).ok()?;
        Some(self.branches[index].cost)
    }

    pub fn is_idle(&self) -> bool {
        self.branches.is_empty()
    }

    /// Empties the KV cache. Running branches compute their tokens again.
    pub fn clear_cache(&mut self) {
        self.branches.iter_mut().for_each(|branch| branch.cursor = Cursor::default());
        self.tree = KvTree::new(self.limits.slots);
        self.recurrent = RecurrentCache::new(self.limits.traces, self.limits.states);
    }

    pub fn submit(&mut self, job: DecodeJob) -> Result<Ticket> {
        self.check(&job)?;
        self.tickets += 1;
        self.branches.push(Branch::new(Ticket(self.tickets), job, self.context()));
        Ok(Ticket(self.tickets))
    }

    /// Submits a job under the ticket of a branch that has ended, so that it keeps that branch's
    /// priority.
    pub fn resubmit(&mut self, ticket: Ticket, job: DecodeJob) -> Result<()> {
        self.check(&job)?;
        let at = self.branches.partition_point(|branch| branch.ticket < ticket);
        self.branches.insert(at, Branch::new(ticket, job, self.context()));
        Ok(())
    }

    fn check(&self, job: &DecodeJob) -> Result<()> {
        job.sampling.check()?;
        let ModelLimits { context, slots, vocabulary, .. } = self.limits;
        let length = job.prompt.len();
        let biases = &job.sampling.biases;
        let mut ids = job.prompt.iter().chain(biases.iter().map(|(id, _)| id));
        Err(Error::Input(if length <= job.read {
            "the prompt is empty; give the model some text".into()
        } else if length >= context {
            format!(
                "the prompt has {length} tokens, and the model's context holds {context} with the \
                 reply; shorten it or choose a --model with a longer context"
            )
        } else if length >= slots {
            format!(
                "the prompt has {length} tokens and the KV cache holds {slots}; raise --kv-memory"
            )
        } else if job.max_tokens == 0 {
            "--max-tokens must be at least 1".into()
        } else if let Some(id) = ids.find(|&&id| id as usize >= vocabulary) {
            format!(
                "id {id} is outside the model's {vocabulary}; is the tokenizer the model's own?"
            )
        } else {
            return Ok(());
        }))
    }

    pub fn cancel(&mut self, ticket: Ticket) -> Option<Reply> {
        let index = self.branches.binary_search_by_key(&ticket, |branch| branch.ticket).ok()?;
        let branch = self.branches.remove(index);
        Some(self.retire(branch))
    }

    /// Runs one forward pass, and returns the replies that it ended.
    pub fn step(&mut self) -> Result<Vec<Reply>> {
        if self.is_idle() {
            return Ok(Vec::new());
        }
        let mut batch = Batch::default();
        let mut ready = self.schedule(&mut batch);
        let drafted = self.draft(&mut batch, &mut ready);
        let sampled = self.run(batch, &mut ready).inspect_err(|_| self.clear_cache())?;
        for twins in ready {
            self.accept(twins, &sampled);
        }
        // Free the nodes of rejected draft tokens. Accepted ones are held by a branch's cursor by
        // now, so they cannot be pruned.
        for slot in drafted.into_iter().rev().filter(|&slot| self.tree.prune(slot)) {
            self.recurrent.iter_mut().for_each(|recurrent| recurrent.forget(slot));
        }

        let ended: Vec<_> =
            self.branches.extract_if(.., |branch| branch.finish.is_some()).collect();
        Ok(ended.into_iter().map(|branch| self.retire(branch)).collect())
    }

    /// Adds each branch's missing rows to the batch. Returns the groups of branches that will
    /// sample a token in this step.
    fn schedule(&mut self, batch: &mut Batch) -> Vec<TwinGroup> {
        let mut ready: Vec<TwinGroup> = Vec::new();
        let mut by_tip = HashMap::new();
        let mut admitting = true;
        for index in 0..self.branches.len() {
            self.follow(index, batch);
            let branch = &self.branches[index];
            let missing = branch.extent() - self.tree.depth(&branch.cursor);
            if missing > 1 && index > 0 {
                admitting &= self.tree.available() >= missing + HEADROOM * ready.len();
                if !admitting {
                    continue;
                }
            }
            let Some(tip) = self.extend(index, batch) else { continue };
            if self.branches[index].is_reading() {
                continue;
            }
            let group = *by_tip.entry(tip).or_insert_with(|| {
                let cursor = self.tree.fork(&self.branches[index].cursor);
                ready.push(TwinGroup {
                    members: Vec::new(),
                    rows: vec![tip],
                    draft_tokens: Vec::new(),
                    cursor,
                });
                ready.len() - 1
            });
            ready[group].members.push((index, 0));
        }
        ready
    }

    /// Moves a branch's cursor over the tokens that are already in the tree. It stops before the
    /// first token whose logits the branch needs, unless the branch is generating and that token is
    /// already a row of this step.
    ///
    /// With recurrent layers the cursor stops at a node that they can resume from, which may be
    /// earlier than where it started.
    fn follow(&mut self, index: usize, batch: &Batch) {
        let start = self.tree.depth(&self.branches[index].cursor);
        let mut tip = self.branches[index].cursor.tip();
        for at in start..self.branches[index].extent() {
            let Some(child) = self.shared_child(index, at, tip, self.branches[index].ids[at])
            else {
                break;
            };
            let branch = &self.branches[index];
            if at == branch.first_unseen() && (branch.is_reading() || !batch.has_row(child)) {
                break;
            }
            tip = Some(child);
        }
        let branch = &mut self.branches[index];
        match self
            .recurrent
            .as_ref()
            .map_or(tip, |recurrent| recurrent.last_resumable(&self.tree, tip))
        {
            Some(tip) => self.tree.seek(&mut branch.cursor, tip),
            None => self.tree.rewind(&mut branch.cursor),
        }
        (start..self.tree.depth(&branch.cursor)).for_each(|at| branch.reach(at, true));
    }

    /// Returns the existing node for `token` after `parent`, if the branch is allowed to share a
    /// node at position `at`.
    fn shared_child(
        &self,
        index: usize,
        at: usize,
        parent: Option<Slot>,
        token: u32,
    ) -> Option<Slot> {
        let Techniques { sharing, twins, .. } = self.techniques;
        let shares = sharing && (twins || at < self.branches[index].prompt_len);
        shares.then(|| self.tree.child(parent, token))?
    }

    /// Adds rows for the rest of a branch's tokens. Returns the last node, or `None` if the step
    /// has no space for all of them.
    fn extend(&mut self, index: usize, batch: &mut Batch) -> Option<Slot> {
        let start = self.tree.depth(&self.branches[index].cursor);
        for at in start..self.branches[index].extent() {
            if batch.rows() == self.limits.rows {
                return None;
            }
            let tip = self.branches[index].cursor.tip();
            let token = self.branches[index].ids[at];
            let cached = self.shared_child(index, at, tip, token);
            if cached.is_none() {
                self.make_room(index)?;
            }
            let mut cursor = std::mem::take(&mut self.branches[index].cursor);
            let row = self.advance(index, &mut cursor, token, cached, batch);
            let branch = &mut self.branches[index];
            branch.cursor = cursor;
            let row = row?;
            branch.reach(at, false);
            if branch.is_reading() && at >= branch.first_unseen() {
                batch.add_query(index, row, branch.ids[at + 1]);
            }
        }
        self.branches[index].cursor.tip()
    }

    /// Advances `cursor` by `token`, to the node `cached` or else to a new node, and adds that node
    /// as a row that is charged to the branch at `index`. Returns `None` if the recurrent cache has
    /// no space for the row in this step.
    fn advance(
        &mut self,
        index: usize,
        cursor: &mut Cursor,
        token: u32,
        cached: Option<Slot>,
        batch: &mut Batch,
    ) -> Option<Slot> {
        let is_row = cached.is_some_and(|slot| batch.has_row(slot));
        let room = match &mut self.recurrent {
            Some(recurrent) if !is_row => {
                Some((recurrent.make_room(&self.tree, cursor.tip(), cached, index)?, recurrent))
            }
            _ => None,
        };
        let slot = match cached {
            Some(slot) => {
                self.tree.seek(cursor, slot);
                slot
            }
            None => self.tree.push(cursor, token).expect("a slot was seen to be available"),
        };
        if let Some((room, recurrent)) = room {
            recurrent.add_row(room, slot);
        }
        self.branches[index].rows += usize::from(batch.add_row(slot));
        Some(slot)
    }

    /// Frees a slot of the KV cache by pausing newer requests, newest first. A paused request loses
    /// only the cached tokens that are actually evicted. The oldest request always gets a slot, so
    /// every step makes progress.
    fn make_room(&mut self, index: usize) -> Option<()> {
        let mut younger = self.branches[index + 1..].iter_mut().rev();
        while self.tree.available() == 0 {
            self.tree.rewind(&mut younger.next()?.cursor);
        }
        Some(())
    }

    /// Adds the draft rows that are worth their cost, likeliest first. Returns the nodes that were
    /// created for them.
    fn draft(&mut self, batch: &mut Batch, ready: &mut [TwinGroup]) -> Vec<Slot> {
        let most = self.techniques.draft.unwrap_or(MAX_DRAFT_TOKENS);
        if most == 0 {
            return Vec::new();
        }
        let mut candidates = Vec::new();
        for (group, twins) in ready.iter_mut().enumerate() {
            let room = self.context() - self.tree.depth(&twins.cursor);
            twins.draft_tokens = self.drafter.propose(&self.tree, twins.rows[0], most.min(room));
            for &(index, _) in &twins.members {
                let tokens = twins.draft_tokens.iter().map(|draft_token| draft_token.token);
                twins.draft_tokens.truncate(self.branches[index].draftable(tokens));
            }
            candidates.extend(
                twins.draft_tokens.iter().map(|draft_token| (draft_token.probability, group)),
            );
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        if self.techniques.draft.is_none() {
            candidates.truncate(
                self.cost_model
                    .worth_adding(batch.rows(), candidates.iter().map(|candidate| candidate.0)),
            );
        }
        candidates.truncate((self.limits.rows - batch.rows()).min(self.tree.available()));

        let mut made = Vec::new();
        for (_, group) in candidates {
            let TwinGroup { members, rows, draft_tokens, cursor } = &mut ready[group];
            let first = members[0].0;
            let token = draft_tokens[rows.len() - 1].token;
            let cached = self.shared_child(first, self.tree.depth(cursor), cursor.tip(), token);
            let row = self.advance(first, cursor, token, cached, batch);
            if cached.is_none() {
                made.extend(row);
            }
            rows.extend(row);
        }
        made
    }

    /// Runs the model, charges each branch for its rows, and delivers log-probabilities to the
    /// branches that are scoring a text. Returns the sampled token of each draw.
    fn run(&mut self, mut batch: Batch, ready: &mut [TwinGroup]) -> Result<Vec<u32>> {
        for TwinGroup { members, rows, .. } in ready.iter_mut() {
            for (index, first_draw) in members {
                let branch = &self.branches[*index];
                let allowed = branch.allowed(rows[1..].iter().map(|&row| self.tree.token(row)));
                *first_draw = batch.draws();
                for (ahead, (&row, allowed)) in rows.iter().zip(allowed).enumerate() {
                    batch.add_draws(&branch.sampling, &allowed, row, branch.keys(ahead));
                }
            }
        }
        let StepLayout { mut plan, draw_indices, readers } = batch.lay_out(&self.tree);
        self.recurrent.iter_mut().for_each(|recurrent| recurrent.complete(&mut plan));
        let start = Instant::now();
        let sampled = self.model.forward(&plan)?;
        if !readers.is_empty() {
            for (index, logprobs) in readers.into_iter().zip(self.model.logprobs(&plan)?) {
                self.branches[index].push_logprobs(logprobs);
            }
        }
        let seconds = start.elapsed().as_secs_f64();

        self.cost_model.observe(plan.rows(), seconds);
        self.spent += Cost { steps: 1, model_seconds: seconds, ..Cost::default() };
        for branch in self.branches.iter_mut().filter(|branch| branch.rows > 0) {
            let rows = std::mem::take(&mut branch.rows);
            let model_seconds = seconds * rows as f64 / plan.rows() as f64;
            branch.cost +=
                Cost { computed_tokens: rows as u64, steps: 1, model_seconds, ..Cost::default() };
        }
        Ok(draw_indices.into_iter().map(|place| sampled[place]).collect())
    }

    /// Verifies a draft. Each branch accepts its sampled tokens in order, for as long as each one
    /// equals the draft token that the next row assumed. Every accepted token was therefore sampled
    /// from its true prefix, so drafting does not change the distribution.
    fn accept(&mut self, mut twins: TwinGroup, sampled: &[u32]) {
        let mut checked = 0;
        let mut right = 0;
        for (index, first_draw) in twins.members {
            let branch = &mut self.branches[index];
            let draws = sampled[first_draw..].chunks(branch.attempts()).take(twins.rows.len());
            for (depth, draws) in draws.enumerate() {
                let id = match branch.append(draws) {
                    Appended::Token(id) => id,
                    Appended::Substitute => break,
                    // The branch finds its shorter path in the tree in the next step.
                    Appended::Rewound => {
                        self.tree.rewind(&mut branch.cursor);
                        break;
                    }
                };
                checked = checked.max(depth + 1);
                if twins.draft_tokens.get(depth).is_none_or(|draft_token| draft_token.token != id) {
                    break;
                }
                right = right.max(depth + 1);
                let Some(&next) = twins.rows.get(depth + 1) else { break };
                self.tree.seek(&mut branch.cursor, next);
                if branch.finish.is_some() {
                    break;
                }
            }
        }
        for (depth, draft_token) in twins.draft_tokens.iter().enumerate().take(checked) {
            self.drafter.learn(draft_token, depth < right);
        }
        self.tree.rewind(&mut twins.cursor);
    }

    fn retire(&mut self, mut branch: Branch) -> Reply {
        self.tree.rewind(&mut branch.cursor);
        self.spent += tokens_of(&branch);
        branch.into_reply()
    }

    /// Panics unless the tree's bookkeeping is consistent and each branch's path holds that
    /// branch's tokens.
    #[cfg(any(test, feature = "internals"))]
    pub fn check_integrity(&self) {
        self.tree.check_integrity(self.branches.iter().map(|branch| &branch.cursor));
        for branch in &self.branches {
            let path = branch.cursor.tip().into_iter().flat_map(|tip| self.tree.ancestry(tip));
            let ids = branch.ids[..self.tree.depth(&branch.cursor)].iter().rev();
            assert!(path.map(|slot| self.tree.token(slot)).eq(ids.copied()));
        }
    }
}

/// Returns only the token counts of a branch's cost. Branches share steps, so summing their steps
/// and time would count them several times.
fn tokens_of(branch: &Branch) -> Cost {
    Cost { steps: 0, model_seconds: 0.0, ..branch.cost }
}
