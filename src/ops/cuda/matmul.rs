//! Weights on the card, and the commands that multiply by them: cuBLAS for bf16, and
//! kernels/matmul.cuh for quantised blocks.

use std::sync::Arc;

use super::Rows;
use super::driver::{Buffer, Command, Driver, Gemm, Kernel};
use super::tuning::{Tuning, blocks};
use crate::error::Result;
use crate::ops::{Dtype, Stored};

/// The outputs and the columns of a unit of work, and the threads that take it.
pub const STRIP: usize = 128;
const DEPTH: usize = 256;
const THREADS: usize = 256;
/// The row counts that there are kernels for.
const BATCHES: [usize; 7] = [8, 16, 32, 48, 64, 96, 128];
const TALLEST: usize = 128;
/// A taller batch goes through shared memory in two halves.
const MOST_STAGED: usize = 64;

/// The types that the kernels read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Bf16,
    Q8,
    Q6K,
    Q5K,
    Q4K,
    IQ4NL,
    IQ4XS,
}

impl Format {
    /// What a type is held as. Q6_K holds IQ3_S exactly. Other floats become bf16, and other blocks
    /// Q8_0, which loses least.
    pub fn holding(dtype: Dtype) -> Self {
        match dtype {
            Dtype::Q4K => Self::Q4K,
            Dtype::Q5K => Self::Q5K,
            Dtype::Q6K | Dtype::IQ3S => Self::Q6K,
            Dtype::IQ4NL => Self::IQ4NL,
            Dtype::IQ4XS => Self::IQ4XS,
            _ if dtype.block_size() > 1 => Self::Q8,
            _ => Self::Bf16,
        }
    }

    pub fn dtype(self) -> Dtype {
        match self {
            Self::Bf16 => Dtype::BF16,
            Self::Q8 => Dtype::Q8_0,
            Self::Q6K => Dtype::Q6K,
            Self::Q5K => Dtype::Q5K,
            Self::Q4K => Dtype::Q4K,
            Self::IQ4NL => Dtype::IQ4NL,
            Self::IQ4XS => Dtype::IQ4XS,
        }
    }

    /// As in the names of kernels.
    pub fn name(self) -> &'static str {
        self.dtype().name()
    }

    /// The memory that a matrix takes on the card, where cuBLAS reads bf16 as it is.
    pub fn bytes(self, outputs: usize, columns: usize) -> usize {
        if self == Self::Bf16 { 2 * outputs * columns } else { self.tiled_bytes(outputs, columns) }
    }

    pub fn tiled_bytes(self, outputs: usize, columns: usize) -> usize {
        let bits = match self {
            Self::Bf16 => 16,
            Self::Q8 => 8,
            Self::Q6K => 6,
            Self::Q5K => 5,
            Self::Q4K | Self::IQ4NL | Self::IQ4XS => 4,
        };
        // Each row of a tile has 20 bytes of scales.
        outputs.next_multiple_of(STRIP) * columns.div_ceil(DEPTH) * (DEPTH * bits / 8 + 20)
    }

    fn kernel(self, verb: &str) -> Kernel {
        Kernel::new(format!("{verb}_{}", self.name()), THREADS)
    }

    fn multiply(self, rows: usize) -> Kernel {
        Self::staged(format!("multiply_{}_{rows}", self.name()), rows / rows.div_ceil(MOST_STAGED))
    }

    /// A kernel that has two stages of `Inputs<ROWS>`.
    pub(super) fn staged(name: String, rows: usize) -> Kernel {
        Kernel { name, threads: THREADS, shared_bytes: 2 * rows * (2 * DEPTH + 64) }
    }
}

/// Converts weights to the type that they are held as.
pub fn held(stored: Stored) -> Result<Stored> {
    let dtype = Format::holding(stored.dtype).dtype();
    if dtype == stored.dtype { Ok(stored) } else { stored.convert(dtype) }
}

/// Puts a matrix on the card as tiles, whatever its type.
pub fn tiled(driver: &Arc<dyn Driver>, stored: Stored) -> Result<(Format, Buffer)> {
    let stored = held(stored)?;
    let (format, plain) = (Format::holding(stored.dtype), Buffer::holding(driver, &stored.bytes)?);
    Ok((format, repack(driver, format, &plain, stored.rows, stored.columns)?))
}

fn repack(
    driver: &Arc<dyn Driver>,
    format: Format,
    plain: &Buffer,
    outputs: usize,
    columns: usize,
) -> Result<Buffer> {
    let (tiles, row_bytes) =
        (Buffer::new(driver, format.tiled_bytes(outputs, columns))?, format.dtype().bytes(columns));
    let grid = [columns.div_ceil(DEPTH), outputs.div_ceil(STRIP)];
    let command =
        format.kernel("repack").on(grid, &[plain, &row_bytes, &outputs, &columns, &tiles]);
    // SAFETY: both buffers are sized for this shape, and dropping one waits for the queue.
    unsafe { driver.run(&[command])? };
    Ok(tiles)
}

/// Weights `[outputs, inputs]`, in one part for each run of outputs that share a format.
pub struct Matrix(Vec<Part>);

struct Part {
    format: Format,
    outputs: usize,
    weights: Buffer,
}

/// Makes matrices, and owns the scratch memory that their products share.
pub struct Products {
    driver: Arc<dyn Driver>,
    tuning: Tuning,
    /// Sums of strips that several blocks share.
    parked: Buffer,
    /// A count for each 16 outputs, zero between launches.
    arrivals: Buffer,
    /// Some strips as bf16.
    widened: Buffer,
}

impl Products {
    pub fn new(driver: &Arc<dyn Driver>, tuning: Tuning) -> Result<Self> {
        let empty = || Buffer::new(driver, 0);
        let (parked, arrivals, widened) = (empty()?, empty()?, empty()?);
        Ok(Self { driver: driver.clone(), tuning, parked, arrivals, widened })
    }

    /// Scratch memory may move, which voids all earlier commands.
    pub fn matrix(&mut self, parts: Vec<Stored>) -> Result<Matrix> {
        let parts: Vec<_> = parts.into_iter().map(held).collect::<Result<_>>()?;
        let runs = parts.chunk_by(|a, b| a.dtype == b.dtype);
        runs.map(|run| self.part(run)).collect::<Result<_>>().map(Matrix)
    }

    fn part(&mut self, run: &[Stored]) -> Result<Part> {
        let (format, columns) = (Format::holding(run[0].dtype), run[0].columns);
        let (outputs, row_bytes) = (run.iter().map(|part| part.rows).sum(), run[0].row_bytes());
        let stored = Buffer::new(&self.driver, outputs * row_bytes)?;
        run.iter().try_fold(0, |offset, part| {
            stored.write(offset, &part.bytes).map(|()| offset + part.bytes.len())
        })?;
        if format == Format::Bf16 {
            return Ok(Part { format, outputs, weights: stored });
        }

        let weights = repack(&self.driver, format, &stored, outputs, columns)?;
        for rows in BATCHES {
            let blocks = self.blocks(&format.multiply(rows))?;
            self.parked.reserve(2 * blocks * STRIP * rows * size_of::<f32>())?;
        }
        let counts = vec![0u32; outputs.next_multiple_of(STRIP) / 16];
        if self.arrivals.reserve(size_of_val(&counts[..]))? {
            self.arrivals.write(0, &counts)?;
        }
        self.widened.reserve(2 * self.piece(outputs, columns) * columns)?;
        Ok(Part { format, outputs, weights })
    }

    fn blocks(&self, kernel: &Kernel) -> Result<usize> {
        blocks(&*self.driver, kernel, self.tuning.product_blocks)
    }

    /// The outputs that are widened at a time: whole strips, in pieces of about one size.
    fn piece(&self, outputs: usize, columns: usize) -> usize {
        let pieces = (2 * outputs * columns).div_ceil(self.tuning.widened_bytes.max(1));
        outputs.div_ceil(pieces).next_multiple_of(STRIP)
    }

    /// Adds the commands for `out = input · matrixᵀ`.
    pub fn multiply(
        &self,
        matrix: &Matrix,
        input: &Rows,
        out: &Rows,
        commands: &mut Vec<Command>,
    ) -> Result<()> {
        let mut first = 0;
        for part in &matrix.0 {
            let product = Gemm {
                weights: part.weights.at(0),
                input: input.at(0, 0),
                out: out.at(0, first),
                rows: input.len,
                outputs: part.outputs,
                columns: input.width,
                stride: out.width,
                precise: out.precise,
            };
            match part.format {
                Format::Bf16 => commands.push(Command::Gemm(product)),
                format if input.len <= self.tuning.fused_rows => {
                    for row in (0..input.len).step_by(TALLEST) {
                        let rows = TALLEST.min(input.len - row);
                        let (input, out) = (input.at(row, 0), out.at(row, first));
                        commands.push(self.fused(format, Gemm { input, out, rows, ..product })?);
                    }
                }
                format => {
                    let (columns, piece) = (input.width, self.piece(part.outputs, input.width));
                    for start in (0..part.outputs).step_by(piece) {
                        let outputs = piece.min(part.outputs - start);
                        let tiles = part.weights.at(format.bytes(start, columns));
                        let grid = [columns.div_ceil(DEPTH), outputs.div_ceil(STRIP)];
                        let (weights, out) = (self.widened.at(0), out.at(0, first + start));
                        commands.extend([
                            format.kernel("expand").on(grid, &[&tiles, &columns, &weights]),
                            Command::Gemm(Gemm { weights, out, outputs, ..product }),
                        ]);
                    }
                }
            }
            first += part.outputs;
        }
        Ok(())
    }

    /// One batch of rows, against tiles that are widened in registers.
    fn fused(&self, format: Format, product: Gemm) -> Result<Command> {
        let Gemm { weights, input, out, rows, outputs, columns, stride, precise } = product;
        let kernel = format.multiply(rows);
        let blocks = self.blocks(&kernel)?.min(outputs.div_ceil(STRIP) * columns.div_ceil(DEPTH));
        let (precise, parked, arrivals) = (usize::from(precise), &self.parked, &self.arrivals);
        Ok(kernel.on(
            [blocks, 1],
            &[&weights, &input, &outputs, &columns, &out, &stride, &precise, parked, arrivals],
        ))
    }
}
