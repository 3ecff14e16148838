//! Weights on the GPU, and the commands that multiply by them: cuBLAS for bf16, and
//! kernels/matmul.cuh for quantised blocks.

use std::sync::Arc;

use super::Rows;
use super::driver::{Buffer, Driver, Gemm, GpuCommand, Kernel};
use super::tuning::{Tuning, blocks};
use crate::error::Result;
use crate::ops::{Dtype, Stored};

/// A unit of work is `STRIP` outputs by `DEPTH` columns, and a block of `THREADS` threads computes
/// it.
pub const STRIP: usize = 128;
const DEPTH: usize = 256;
const THREADS: usize = 256;
/// The row counts that there are kernels for.
const BATCHES: [usize; 7] = [8, 16, 32, 48, 64, 96, 128];
const MAX_BATCH: usize = 128;
/// A batch with more rows than this goes through shared memory in two halves.
const MAX_STAGED: usize = 64;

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
    /// Returns the format in which the GPU stores `dtype`. Q6_K can hold IQ3_S exactly. Other
    /// floats become bf16, and other quantised types become Q8_0, which loses the least precision.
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

    /// The format's name, as it appears in the names of kernels.
    pub fn name(self) -> &'static str {
        self.dtype().name()
    }

    /// The memory that a matrix takes on the GPU. A bf16 matrix is not tiled, because cuBLAS reads
    /// it directly.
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
        Self::staged(format!("multiply_{}_{rows}", self.name()), rows / rows.div_ceil(MAX_STAGED))
    }

    /// Describes a kernel whose shared memory holds two buffers of `Inputs<ROWS>`.
    pub(super) fn staged(name: String, rows: usize) -> Kernel {
        Kernel { name, threads: THREADS, shared_bytes: 2 * rows * (2 * DEPTH + 64) }
    }
}

/// Converts weights to the type in which the GPU stores them.
pub fn held(stored: Stored) -> Result<Stored> {
    let dtype = Format::holding(stored.dtype).dtype();
    if dtype == stored.dtype { Ok(stored) } else { stored.convert(dtype) }
}

/// Uploads a matrix and repacks it into tiles, even if it is bf16.
pub fn tiled(driver: &Arc<dyn Driver>, stored: Stored) -> Result<(Format, Buffer)> {
    let stored = held(stored)?;
    let format = Format::holding(stored.dtype);
    let plain = Buffer::holding(driver, &stored.bytes)?;
    Ok((format, repack(driver, format, &plain, stored.rows, stored.columns)?))
}

fn repack(
    driver: &Arc<dyn Driver>,
    format: Format,
    plain: &Buffer,
    outputs: usize,
    columns: usize,
) -> Result<Buffer> {
    let tiles = Buffer::new(driver, format.tiled_bytes(outputs, columns))?;
    let row_bytes = format.dtype().bytes(columns);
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
    /// The partial sums of strips that are divided among several thread blocks.
    partial_sums: Buffer,
    /// For every 16 outputs, a count of the units that are finished. It is zero between launches.
    arrivals: Buffer,
    /// A part of a matrix, dequantised to bf16 for cuBLAS.
    widened: Buffer,
}

impl Products {
    pub fn new(driver: &Arc<dyn Driver>, tuning: Tuning) -> Result<Self> {
        let empty = || Buffer::new(driver, 0);
        let partial_sums = empty()?;
        let arrivals = empty()?;
        let widened = empty()?;
        Ok(Self { driver: driver.clone(), tuning, partial_sums, arrivals, widened })
    }

    /// Uploads a matrix. The scratch buffers may be reallocated, which invalidates all earlier
    /// commands.
    pub fn matrix(&mut self, parts: Vec<Stored>) -> Result<Matrix> {
        let parts: Vec<_> = parts.into_iter().map(held).collect::<Result<_>>()?;
        let runs = parts.chunk_by(|a, b| a.dtype == b.dtype);
        runs.map(|run| self.part(run)).collect::<Result<_>>().map(Matrix)
    }

    fn part(&mut self, run: &[Stored]) -> Result<Part> {
        let format = Format::holding(run[0].dtype);
        let columns = run[0].columns;
        let outputs = run.iter().map(|part| part.rows).sum();
        let row_bytes = run[0].row_bytes();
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
            self.partial_sums.reserve(2 * blocks * STRIP * rows * size_of::<f32>())?;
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

    /// Returns the number of outputs to dequantise at a time. It is a multiple of `STRIP`, chosen
    /// so that the pieces have about the same size.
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
        commands: &mut Vec<GpuCommand>,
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
                Format::Bf16 => commands.push(GpuCommand::Gemm(product)),
                format if input.len <= self.tuning.fused_rows => {
                    for row in (0..input.len).step_by(MAX_BATCH) {
                        let rows = MAX_BATCH.min(input.len - row);
                        let input = input.at(row, 0);
                        let out = out.at(row, first);
                        commands.push(self.fused(format, Gemm { input, out, rows, ..product })?);
                    }
                }
                format => {
                    let columns = input.width;
                    let piece = self.piece(part.outputs, input.width);
                    for start in (0..part.outputs).step_by(piece) {
                        let outputs = piece.min(part.outputs - start);
                        let tiles = part.weights.at(format.bytes(start, columns));
                        let grid = [columns.div_ceil(DEPTH), outputs.div_ceil(STRIP)];
                        let weights = self.widened.at(0);
                        let out = out.at(0, first + start);
                        commands.extend([
                            format.kernel("expand").on(grid, &[&tiles, &columns, &weights]),
                            GpuCommand::Gemm(Gemm { weights, out, outputs, ..product }),
                        ]);
                    }
                }
            }
            first += part.outputs;
        }
        Ok(())
    }

    /// Returns the command that multiplies one batch of rows by quantised tiles, which the kernel
    /// dequantises in registers.
    fn fused(&self, format: Format, product: Gemm) -> Result<GpuCommand> {
        let Gemm { weights, input, out, rows, outputs, columns, stride, precise } = product;
        let kernel = format.multiply(rows);
        let blocks = self.blocks(&kernel)?.min(outputs.div_ceil(STRIP) * columns.div_ceil(DEPTH));
        let precise = usize::from(precise);
        let partial_sums = &self.partial_sums;
        let arrivals = &self.arrivals;
        Ok(kernel.on(
            [blocks, 1],
            &[
                &weights,
                &input,
                &outputs,
                &columns,
                &out,
                &stride,
                &precise,
                partial_sums,
                arrivals,
            ],
        ))
    }
}
