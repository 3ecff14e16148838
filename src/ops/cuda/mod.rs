//! The CUDA backend. Activations and the KV cache are bf16; the residual, the logits and every sum
//! are f32.
//!
//! A [`Backend`] operation does not compute anything itself. It appends commands to a list, which
//! depends only on the step's padded [`Shape`]. The first step of each shape runs its list and
//! records it as a CUDA graph. Later steps of that shape only upload the plan, replay the graph and
//! download the sampled ids.

mod attention;
pub mod ceilings;
#[cfg(feature = "cuda")]
mod device;
pub mod driver;
mod experts;
mod graphs;
mod matmul;
mod recurrent;
mod step;
mod tuning;

use std::sync::Arc;

use half::bf16;

use self::attention::{Division, KEY_TILE, QUERY_TILE};
#[cfg(feature = "cuda")]
pub use self::device::CudaDevice;
use self::driver::{Address, Argument, Buffer, Driver, GpuCommand, Kernel};
use self::experts::{Assignments, Experts};
use self::graphs::Graphs;
pub use self::matmul::Format;
use self::matmul::{Matrix, Products};
use self::recurrent::{Memory, Recurrent};
use self::step::Shape;
pub use self::tuning::Tuning;
use super::check::{self, Check, Rounding};
use super::{
    AttentionShape, Backend, CacheType, ExpertShape, Heads, Logprobs, Plan, RecurrentShape,
    RecurrentWeights, Replays, Stored,
};
use crate::error::{Error, Result};

/// These thread block sizes must match those in kernels/.
const ROW_THREADS: usize = 256;
const ATTENTION_THREADS: usize = 128;
const FULL_BLOCK: usize = 1024;

/// The memory that is left free for allocations after the KV cache: graphs, cuBLAS's own kernels,
/// and larger plans.
pub const RESERVE: u64 = 640 << 20;

pub struct Cuda {
    driver: Arc<dyn Driver>,
    tuning: Tuning,
    products: Products,
    /// This is allocated when the first attention layer is loaded.
    partials: Option<Partials>,
    assignments: Assignments,
    /// A recurrent layer's channels after its convolution.
    mixed: Buffer,
    /// This step's plan, the sampler's scratch, and the ids that it draws.
    plan: Buffer,
    weights: Buffer,
    ids: Buffer,
    /// The plan's log-probability queries, and their answers.
    queries: Buffer,
    logprobs: Buffer,
    shape: Shape,
    commands: Vec<GpuCommand>,
    graphs: Graphs,
    replays: Replays,
}

/// How attention is divided among blocks, and room for their partial results. A step's plan holds
/// one division, so all layers share this.
struct Partials {
    heads: Heads,
    division: Division,
    /// `[partial][head][dim]` and `[partial][head]`.
    means: Buffer,
    log_masses: Buffer,
}

pub struct Attention {
    heads: Heads,
    scale: f32,
    frequencies: Buffer,
}

/// Embeddings, as files hold them.
pub struct Table {
    format: Format,
    row_bytes: usize,
    weights: Buffer,
}

/// Activations, with room for the largest step.
pub struct Rows {
    values: Buffer,
    /// The number of rows, including padding.
    len: usize,
    width: usize,
    /// Whether the values are f32 rather than bf16.
    precise: bool,
}

impl Rows {
    fn bytes(&self, elements: usize) -> usize {
        elements * if self.precise { 4 } else { 2 }
    }

    fn at(&self, row: usize, column: usize) -> Address {
        self.values.at(self.bytes(row * self.width + column))
    }

    /// Returns a grid that has one thread for every eight values.
    fn grid(&self) -> [usize; 2] {
        [self.len, self.width.div_ceil(8 * ROW_THREADS)]
    }
}

impl Argument for Rows {
    fn word(&self) -> u64 {
        self.at(0, 0)
    }
}

/// One layer's `[kv head][slot][key, value]`.
pub struct Cache {
    entries: Buffer,
    slots: usize,
    held_as: CacheType,
}

impl Cuda {
    pub fn new(driver: Arc<dyn Driver>, tuning: Tuning) -> Result<Self> {
        let tuning = Tuning { max_rows: tuning.max_rows.clamp(8, 8192), ..tuning };
        Ok(Self {
            tuning,
            products: Products::new(&driver, tuning)?,
            partials: None,
            assignments: Assignments::new(&driver)?,
            mixed: Buffer::new(&driver, 0)?,
            plan: Buffer::new(&driver, 2 << 20)?,
            weights: Buffer::new(&driver, 0)?,
            ids: Buffer::new(&driver, 1 << 16)?,
            queries: Buffer::new(&driver, 0)?,
            logprobs: Buffer::new(&driver, 0)?,
            shape: Shape::default(),
            commands: Vec::new(),
            graphs: Graphs::new(tuning.graph_nodes),
            replays: Replays::default(),
            driver,
        })
    }

    /// Compares every kernel with its CPU version, twice. The first run uses the usual settings.
    /// The second uses very few thread blocks, so that the small test inputs take the code paths
    /// that large inputs do.
    pub fn check(driver: &Arc<dyn Driver>) -> Result<Vec<Check>> {
        let usual = Tuning { max_rows: 128, ..Tuning::default() };
        let product_blocks = Some(5);
        let attention_blocks = Some(1);
        let few_blocks = Tuning {
            fused_rows: 96,
            widened_bytes: 1 << 18,
            product_blocks,
            attention_blocks,
            ..usual
        };
        let mut checks = Vec::new();
        for (tuning, suffix) in [(usual, ""), (few_blocks, ", few blocks")] {
            let make = || Self::new(driver.clone(), tuning);
            let found = check::against_portable(make, Rounding::Bf16)?.into_iter();
            checks.extend(found.map(|check| Check { name: check.name + suffix, ..check }));
        }
        Ok(checks)
    }

    fn allocate_partials(&self, heads: Heads) -> Result<Partials> {
        let Heads { queries, kv, dim } = heads;
        if ![64, 128, 256].contains(&dim) || queries / kv > QUERY_TILE {
            return Err(Error::Environment(format!(
                "this model has heads of size {dim}, {} to a KV head, and the GPU kernels take \
                 sizes 64, 128 and 256, up to {QUERY_TILE} to a KV head; pass --device cpu",
                queries / kv
            )));
        }
        let blocks = tuning::blocks(
            &*self.driver,
            &attend(heads, CacheType::Floats),
            self.tuning.attention_blocks,
        )?;
        let division = Division { band: QUERY_TILE / (queries / kv), wanted: (blocks / kv).max(1) };
        let count = division.max_partials(self.max_rows()) * queries;
        Ok(Partials {
            heads,
            division,
            means: Buffer::new(&self.driver, count * dim * size_of::<bf16>())?,
            log_masses: Buffer::new(&self.driver, count * size_of::<f32>())?,
        })
    }

    fn allocate_rows(&self, width: usize, precise: bool) -> Result<Rows> {
        let elements = step::padded(self.max_rows()) * width;
        let values = Buffer::new(&self.driver, elements * if precise { 4 } else { 2 })?;
        Ok(Rows { values, len: 0, width, precise })
    }

    /// Appends a command, unless its grid is empty. That happens after `keep_outputs` in a step
    /// that has no outputs.
    fn push(&mut self, command: GpuCommand) -> Result<()> {
        if !matches!(command, GpuCommand::Launch { grid: [0, _], .. }) {
            self.commands.push(command);
        }
        Ok(())
    }
}

fn attend(Heads { dim, .. }: Heads, held_as: CacheType) -> Kernel {
    let name = match held_as {
        CacheType::Floats => format!("attend_{dim}"),
        CacheType::Bytes => format!("attend_bytes_{dim}"),
    };
    // The shared memory holds one `KvTile<DIM>` of keys and one of values.
    Kernel { name, threads: ATTENTION_THREADS, shared_bytes: 4 * KEY_TILE * (dim + 8) }
}

/// Refuses a width that the kernels cannot handle, since they load eight values at a time.
fn check_width(width: usize) -> Result<()> {
    if width.is_multiple_of(8) {
        return Ok(());
    }
    Err(Error::Environment(format!(
        "this model has a width of {width}, and the GPU kernels need multiples of 8; pass --device cpu"
    )))
}

impl Backend for Cuda {
    type Table = Table;
    type Matrix = Matrix;
    type Vector = Buffer;
    type Rows = Rows;
    type Attention = Attention;
    type Cache = Cache;
    type Recurrent = Recurrent;
    type Memory = Memory;
    type Experts = Experts;

    fn max_rows(&self) -> usize {
        self.tuning.max_rows.into()
    }

    fn cheap_rows(&self) -> usize {
        96
    }

    fn cache_element_bytes(&self) -> usize {
        size_of::<bf16>()
    }

    fn spare_memory(&self) -> Result<u64> {
        Ok(self.driver.free_memory()?.saturating_sub(RESERVE))
    }

    fn replays(&self) -> Option<Replays> {
        Some(self.replays)
    }

    fn table(&mut self, weights: Stored) -> Result<Table> {
        check_width(weights.columns)?;
        let stored = matmul::held(weights)?;
        let weights = Buffer::holding(&self.driver, &stored.bytes)?;
        Ok(Table { format: Format::holding(stored.dtype), row_bytes: stored.row_bytes(), weights })
    }

    fn matrix(&mut self, parts: Vec<Stored>) -> Result<Matrix> {
        parts.iter().try_for_each(|part| check_width(part.columns))?;
        self.graphs.clear();
        self.products.matrix(parts)
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Buffer> {
        Buffer::holding(&self.driver, &values)
    }

    fn rows(&mut self, width: usize) -> Result<Rows> {
        self.allocate_rows(width, false)
    }

    fn precise_rows(&mut self, width: usize) -> Result<Rows> {
        self.allocate_rows(width, true)
    }

    fn attention(&mut self, shape: &AttentionShape) -> Result<Attention> {
        match &self.partials {
            None => self.partials = Some(self.allocate_partials(shape.heads)?),
            Some(partials) if partials.heads == shape.heads => {}
            Some(_) => return Err(Error::Environment(
                "this model's layers differ in their heads, and the GPU kernels need them alike; pass --device cpu".into(),
            )),
        }
        let frequencies = Buffer::holding(&self.driver, &shape.frequencies)?;
        Ok(Attention { heads: shape.heads, scale: shape.scale, frequencies })
    }

    fn cache(
        &mut self,
        Attention { heads, .. }: &Attention,
        slots: usize,
        held_as: CacheType,
    ) -> Result<Cache> {
        let bytes = slots * held_as.bytes(heads.kv * 2 * heads.dim, size_of::<bf16>());
        Ok(Cache { entries: Buffer::new(&self.driver, bytes)?, slots, held_as })
    }

    fn recurrent(&mut self, shape: RecurrentShape, weights: RecurrentWeights) -> Result<Recurrent> {
        check_width(shape.input_width())?;
        self.graphs.clear();
        self.mixed.reserve(self.max_rows() * shape.channels() * size_of::<f32>())?;
        Recurrent::new(&self.driver, shape, weights)
    }

    fn memory(&mut self, layer: &Recurrent, traces: usize, states: usize) -> Result<Memory> {
        layer.memory(&self.driver, traces, states)
    }

    fn experts(&mut self, shape: ExpertShape, matrices: [Stored; 3]) -> Result<Experts> {
        let hidden = matrices[0].columns;
        let rows = step::padded(self.max_rows());
        let experts = Experts::new(&self.driver, shape, matrices)?;
        self.graphs.clear();
        self.assignments.reserve(&experts, rows, hidden).map(|()| experts)
    }

    fn step(
        &mut self,
        plan: &Plan,
        pass: impl FnOnce(&mut Self) -> Result<()> + Send,
    ) -> Result<Vec<u32>> {
        assert!(plan.rows() <= self.max_rows());
        if plan.rows() == 0 {
            return Ok(Vec::new());
        }
        self.shape = Shape::of(plan);
        let work = self.partials.as_ref().map(|it| it.division.work(plan, self.shape.rows));
        let packed = step::pack(plan, self.shape, &work.unwrap_or_default());
        for (buffer, words) in [(&mut self.plan, packed.len()), (&mut self.ids, plan.draws.len())] {
            if buffer.reserve(4 * words.next_power_of_two())? {
                self.graphs.clear();
            }
        }
        self.plan.write(0, &packed)?;

        self.replays.steps += 1;
        if let Some(graph) = self.graphs.get(self.shape) {
            self.replays.replayed += 1;
            graph.replay()?;
        } else {
            self.commands.clear();
            pass(self)?;
            // SAFETY: the `Backend` operations give each kernel the arguments that it declares, in
            // buffers that are sized for the largest step. Every pass uses the same buffers, and
            // the graphs are cleared whenever one of ours is reallocated. Recording comes second so
            // that it overlaps with the GPU's work.
            unsafe {
                self.driver.run(&self.commands)?;
                if plan.rows() <= self.tuning.graph_rows {
                    self.graphs.record(&*self.driver, self.shape, &self.commands);
                }
            }
        }
        self.ids.read(plan.draws.len())
    }

    fn embed(&mut self, _: &Plan, table: &Table, scale: f32, out: &mut Rows) -> Result<()> {
        assert!(out.precise);
        out.len = self.shape.rows;
        let Table { format, row_bytes, weights } = table;
        let kernel = Kernel::new(format!("embed_{}", format.name()), ROW_THREADS);
        self.push(kernel.on(out.grid(), &[&self.plan, weights, row_bytes, &scale, &out.width, out]))
    }

    fn add_norm(
        &mut self,
        residual: &mut Rows,
        delta: Option<&Rows>,
        weight: &Buffer,
        epsilon: f32,
        out: &mut Rows,
    ) -> Result<()> {
        assert!(residual.precise);
        out.len = residual.len;
        let kernel = Kernel::new("add_norm", FULL_BLOCK);
        let delta = delta.map_or(0, Rows::word);
        self.push(kernel.on([out.len, 1], &[residual, &delta, weight, &epsilon, &out.width, out]))
    }

    fn project(&mut self, matrix: &Matrix, input: &Rows, out: &mut Rows) -> Result<()> {
        out.len = input.len;
        if input.len == 0 {
            return Ok(());
        }
        self.products.multiply(matrix, input, out, &mut self.commands)
    }

    fn adjust_heads(
        &mut self,
        attention: &Attention,
        qkv: &mut Rows,
        bias: Option<&Buffer>,
        gains: Option<&Buffer>,
        epsilon: f32,
    ) -> Result<()> {
        let Heads { queries, kv, dim } = &attention.heads;
        let [bias, gains] = [bias, gains].map(|it| it.map_or(0, Buffer::word));
        self.push(
            Kernel::new("adjust_heads", ROW_THREADS)
                .on(qkv.grid(), &[&bias, &gains, &epsilon, queries, kv, dim, qkv]),
        )
    }

    fn rotate_and_store(
        &mut self,
        _: &Plan,
        attention: &Attention,
        qkv: &mut Rows,
        cache: &mut Cache,
    ) -> Result<()> {
        let Heads { queries, kv, dim } = &attention.heads;
        let Cache { entries, slots, held_as } = &*cache;
        let as_bytes = usize::from(*held_as == CacheType::Bytes);
        let grid = [qkv.len, qkv.width.div_ceil(16 * ROW_THREADS)];
        self.push(Kernel::new("rotate_and_store", ROW_THREADS).on(
            grid,
            &[&self.plan, &attention.frequencies, queries, kv, dim, qkv, entries, slots, &as_bytes],
        ))
    }

    fn attend(
        &mut self,
        _: &Plan,
        attention: &Attention,
        qkv: &Rows,
        cache: &Cache,
        out: &mut Rows,
    ) -> Result<()> {
        out.len = qkv.len;
        let Heads { queries, kv, dim } = attention.heads;
        let Cache { entries, slots, held_as } = cache;
        let plan = &self.plan;
        let Partials { division, means, log_masses, .. } =
            self.partials.as_ref().expect("they were made with `attention`");
        let grid = [kv, division.max_tasks(qkv.len)];
        let group = queries / kv;
        let commands = [
            attend(attention.heads, *held_as).on(
                grid,
                &[plan, qkv, entries, slots, &group, &attention.scale, means, log_masses],
            ),
            Kernel::new("merge", ROW_THREADS)
                .on(out.grid(), &[plan, means, log_masses, &queries, &dim, out]),
        ];
        self.commands.extend(commands);
        Ok(())
    }

    fn gate(&mut self, gate_up: &Rows, out: &mut Rows) -> Result<()> {
        out.len = gate_up.len;
        self.push(Kernel::new("gate", ROW_THREADS).on(out.grid(), &[gate_up, &out.width, out]))
    }

    fn fan(&mut self, input: &Rows, bias: &Buffer, out: &mut Rows) -> Result<()> {
        assert!(input.precise);
        out.len = input.len;
        let kernel = Kernel::new("fan", ROW_THREADS);
        let periodic = out.width - input.width;
        self.push(kernel.on(out.grid(), &[input, bias, &periodic, &out.width, out]))
    }

    fn add(&mut self, delta: &Rows, rows: &mut Rows) -> Result<()> {
        self.push(Kernel::new("add_rows", ROW_THREADS).on(rows.grid(), &[delta, &rows.width, rows]))
    }

    fn attenuate(&mut self, gates: &Rows, rows: &mut Rows) -> Result<()> {
        self.push(
            Kernel::new("attenuate", ROW_THREADS).on(rows.grid(), &[gates, &rows.width, rows]),
        )
    }

    fn recur(
        &mut self,
        plan: &Plan,
        layer: &Recurrent,
        input: &Rows,
        epsilon: f32,
        memory: &mut Memory,
        out: &mut Rows,
    ) -> Result<()> {
        assert_eq!(plan.windows.len(), plan.rows());
        out.len = input.len;
        self.commands.extend(layer.commands(&self.plan, input, epsilon, memory, &self.mixed, out));
        Ok(())
    }

    fn mix_experts(
        &mut self,
        experts: &Experts,
        logits: &Rows,
        input: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        assert!(logits.precise);
        out.len = input.len;
        if input.len > 0 {
            self.commands.extend(experts.commands(
                &self.plan,
                &self.assignments,
                logits,
                input,
                out,
            ));
        }
        Ok(())
    }

    fn keep_outputs(&mut self, _: &Plan, rows: &mut Rows) -> Result<()> {
        rows.len = self.shape.outputs;
        let width = rows.bytes(rows.width) / 16;
        let grid = [width.div_ceil(ROW_THREADS), 1];
        self.push(Kernel::new("keep_outputs", ROW_THREADS).on(grid, &[&self.plan, rows, &width]))
    }

    fn sample(&mut self, _: &Plan, logits: &Rows) -> Result<()> {
        /// This is about one block for each multiprocessor, so that each block's weights stay in
        /// that multiprocessor's cache.
        const BLOCKS: usize = 128;
        assert!(logits.precise);
        if self.weights.reserve(BLOCKS * logits.bytes(logits.width))? {
            self.graphs.clear();
        }
        let kernel = Kernel::new("sample", FULL_BLOCK);
        let grid = [BLOCKS.min(logits.len), 1];
        self.push(kernel.on(grid, &[&self.plan, logits, &logits.width, &self.weights, &self.ids]))
    }

    fn logprobs(&mut self, plan: &Plan, logits: &Rows) -> Result<Vec<Logprobs>> {
        assert!(logits.precise);
        let count = plan.queries.len();
        if count == 0 {
            return Ok(Vec::new());
        }
        self.queries.reserve(size_of_val(&plan.queries[..]).next_power_of_two())?;
        self.logprobs.reserve((count * size_of::<Logprobs>()).next_power_of_two())?;
        self.queries.write(0, &plan.queries)?;
        let kernel = Kernel::new("logprobs", FULL_BLOCK);
        let command =
            kernel.on([count, 1], &[&self.queries, logits, &logits.width, &self.logprobs]);
        // SAFETY: both buffers have just been given room for a block's query and answer each, and a
        // plan's queries name only its own outputs, and ids of the vocabulary.
        unsafe { self.driver.run(&[command])? };
        self.logprobs.read(count)
    }

    fn read(&mut self, rows: &Rows, count: usize) -> Result<Vec<f32>> {
        if rows.precise {
            return rows.values.read(count * rows.width);
        }
        Ok(rows.values.read(count * rows.width)?.into_iter().map(bf16::to_f32).collect())
    }

    fn write(&mut self, rows: &mut Rows, values: &[f32]) -> Result<()> {
        rows.len = step::padded(values.len() / rows.width);
        let mut values = values.to_vec();
        values.resize(rows.len * rows.width, 0.0);
        if rows.precise {
            return rows.values.write(0, &values);
        }
        rows.values.write(0, &values.into_iter().map(bf16::from_f32).collect::<Vec<_>>())
    }
}
