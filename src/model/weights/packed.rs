//! Stores quantised weights in one safetensors file, which is how a bundle carries them. A
//! quantised matrix is stored as rows of bytes, and the file's metadata maps its name to its GGML
//! type.

use std::io::Write;

use safetensors::tensor::Metadata;
use serde_json::json;

use super::{Quant, Tensor, Weights};
use crate::error::{Blame, Result};
use crate::model::Config;
use crate::ops::Dtype;

const TYPES: [(Dtype, &str); 3] =
    [(Dtype::Q8_0, "Q8_0"), (Dtype::Q6K, "Q6_K"), (Dtype::Q4K, "Q4_K")];

/// Returns the GGML type and the logical shape of a byte tensor, if [`write()`] produced it.
pub(super) fn blocks(file: &Metadata, name: &str, shape: &[usize]) -> Option<(Dtype, Vec<usize>)> {
    let (named, &[rows, bytes]) = (file.metadata().as_ref()?.get(name)?, shape) else {
        return None;
    };
    let (dtype, _) = TYPES.into_iter().find(|(_, name)| name == named)?;
    bytes
        .is_multiple_of(dtype.type_size())
        .then(|| (dtype, vec![rows, bytes / dtype.type_size() * dtype.block_size()]))
}

/// Writes `weights`, which are already quantised to `quant`, one tensor at a time. Tensors that are
/// not quantised are written as f32.
pub fn write(
    config: &Config,
    quant: Quant,
    weights: &mut dyn Weights,
    out: &mut dyn Write,
) -> Result<()> {
    let dtype_of = |tensor| quant.dtype(tensor, config).unwrap_or(Dtype::F32);
    let mut header = json!({ "__metadata__": {} });
    let mut end = 0;
    for tensor in Tensor::all(config) {
        let [name, _] = tensor.names();
        let (rows, columns) = tensor.shape(config);
        let dtype = dtype_of(tensor);
        let row_bytes = dtype.bytes(columns);
        let offsets = [end, end + rows * row_bytes];
        header[&name] = match TYPES.iter().find(|(it, _)| *it == dtype) {
            Some((_, named)) => {
                header["__metadata__"][&name] = json!(named);
                json!({ "dtype": "U8", "shape": [rows, row_bytes], "data_offsets": offsets })
            }
            None => json!({ "dtype": "F32", "shape": [rows, columns], "data_offsets": offsets }),
        };
        end = offsets[1];
    }
    let header = header.to_string();
    let mut put = |bytes: &[u8]| out.write_all(bytes).or_environment(|| "cannot write the weights");
    put(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
    Tensor::all(config).try_for_each(|tensor| {
        let stored = weights.read(tensor)?;
        put(&if stored.dtype == dtype_of(tensor) {
            stored
        } else {
            stored.convert(dtype_of(tensor))?
        }
        .bytes)
    })
}
