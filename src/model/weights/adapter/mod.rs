//! Reads a LoRA adapter in PEFT's format. The adapter is never merged into the weights, because
//! quantisation would round most of it away. Each adapted matrix gets two low-rank products beside
//! it instead.

mod settings;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device};

use self::settings::AdapterConfig;
use super::{LayerPart, Tensor, Weights};
use crate::error::{Blame, Error, Result};
use crate::hub;
use crate::model::{Config, Mixer};
use crate::ops::{RecurrentShape, Stored};

pub const SETTINGS: &str = "adapter_config.json";
pub const TENSORS: &str = "adapter_model.safetensors";

#[derive(Default)]
pub struct Adapter(pub HashMap<Tensor, LowRank>);

/// The update to one matrix, which is `up * down` in f32. The adapter's scale is already multiplied
/// into `up`.
#[derive(Clone)]
pub struct LowRank {
    pub down: Stored,
    pub up: Stored,
}

impl Adapter {
    /// Resolves the value of `--adapter`, which is a folder or the name of an unpacked bundle.
    pub fn locate(name: &Path) -> Result<PathBuf> {
        let found = hub::on_disk(&name.to_string_lossy()).unwrap_or(name.into());
        match [SETTINGS, TENSORS].into_iter().find(|file| !found.join(file).is_file()) {
            None => Ok(found),
            Some(file) => Err(Error::Input(format!(
                "--adapter {} has no {file}; give a folder that `restitch train adapter` or PEFT saved, with safetensors",
                name.display()
            ))),
        }
    }

    pub fn files(folder: &Path) -> [PathBuf; 2] {
        [SETTINGS, TENSORS].map(|file| folder.join(file))
    }

    pub fn read(folder: &Path, config: &Config) -> Result<Self> {
        let refuse = |why: String| {
            Error::Input(format!("cannot use the adapter in {}: {why}", folder.display()))
        };
        let settings = AdapterConfig::read(&folder.join(SETTINGS)).map_err(refuse)?;
        let unreadable =
            || format!("cannot read {}; copy it again", folder.join(TENSORS).display());
        let bytes = std::fs::read(folder.join(TENSORS)).or_input(unreadable)?;
        let tensors =
            candle_core::safetensors::load_buffer(&bytes, &Device::Cpu).or_input(unreadable)?;
        // Names are compared from `layers.` onwards, because the prefix depends on the Python class
        // that wrapped the model.
        let within = |name: &str| name.find("layers.").map_or(name, |at| &name[at..]).to_owned();
        let mut matrices = HashMap::new();
        for (name, tensor) in tensors {
            let values =
                tensor.to_dtype(DType::F32).and_then(|it| it.to_vec2::<f32>()).unwrap_or_default();
            let is_sound = values.iter().flatten().all(|value| value.is_finite());
            let columns = values.first().map(Vec::len).filter(|&it| it > 0 && is_sound);
            let columns = columns
                .ok_or_else(|| refuse(format!("{name} is not a matrix of finite numbers")))?;
            let matrix = Stored::from_f32(&values.concat(), columns);
            if let Some((other, _)) = matrices.insert(within(&name), (name.clone(), matrix)) {
                return Err(refuse(format!(
                    "it has both {name} and {other}, so it changes more than the language model; merge it into the model"
                )));
            }
        }

        let mut adapter = Self::default();
        let mut unused = Vec::from_iter(matrices.keys().cloned());
        for tensor in Tensor::all(config).filter(|tensor| takes_adapter(*tensor)) {
            for location in tensor.locations(config, false) {
                let module = location.name.trim_end_matches(".weight");
                let names = ["A", "B"].map(|side| format!("{}.lora_{side}.weight", within(module)));
                let [Some((name, down)), Some((_, up))] =
                    names.each_ref().map(|it| matrices.get(it))
                else {
                    continue;
                };
                let (rows, columns) = tensor.shape(config);
                if (up.rows, up.columns, down.columns)
                    != (location.before + rows + location.after, down.rows, columns)
                {
                    return Err(refuse(format!(
                        "its {module} has another shape, so it was made for another --model"
                    )));
                }
                let scale = settings.scale(name, down.rows).map_err(refuse)?;
                let values = up.to_f32(location.before..location.before + rows)?;
                let values = Vec::from_iter(values.iter().map(|it| it * scale));
                let trained =
                    LowRank { down: down.clone(), up: Stored::from_f32(&values, down.rows) };
                adapter.0.insert(tensor, trained.in_order_of(tensor, config)?);
                unused.retain(|name| !names.contains(name));
            }
        }
        match unused.iter().min() {
            Some(name) => Err(refuse(format!(
                "nothing takes its {name}. It was made for another --model, or changes more than the layers' plain matrices; then merge it into the model"
            ))),
            None if adapter.0.is_empty() => Err(refuse("it holds no tensors".into())),
            None => Ok(adapter),
        }
    }
}

impl LowRank {
    /// Reorders an adapter to match a GGUF file. llama.cpp's converter permutes the value heads of
    /// a recurrent layer, whereas an adapter has them in transformers' order.
    fn in_order_of(self, tensor: Tensor, config: &Config) -> Result<Self> {
        let Tensor::Layer(layer, part) = tensor else { return Ok(self) };
        let Mixer::Recurrent(shape @ RecurrentShape { tiled: true, .. }) = config.layers[layer]
        else {
            return Ok(self);
        };
        let Self { mut down, mut up } = self;
        match part {
            LayerPart::RecurrentQkv | LayerPart::RecurrentGates => {
                up = up.select(tiled(shape, up.rows, shape.dim))
            }
            LayerPart::Betas | LayerPart::Decays => up = up.select(tiled(shape, up.rows, 1)),
            LayerPart::RecurrentOutput => {
                let values = down.to_f32(0..down.rows)?;
                let columns = down.columns;
                let moved = values
                    .chunks(columns)
                    .flat_map(|row| tiled(shape, columns, shape.dim).map(|at| row[at]));
                down = Stored::from_f32(&Vec::from_iter(moved), columns);
            }
            _ => {}
        }
        Ok(Self { down, up })
    }
}

/// Maps each of `length` indices in GGUF order to its index in transformers' order. Only the last
/// indices move, which belong to the value heads, with `width` indices for each head.
fn tiled(shape: RecurrentShape, length: usize, width: usize) -> impl Iterator<Item = usize> {
    let fixed = length - shape.value_heads * width;
    let source = move |head| head % shape.key_heads * shape.group() + head / shape.key_heads;
    let starts = (0..shape.value_heads).map(move |head| fixed + source(head) * width);
    (0..fixed).chain(starts.flat_map(move |start| start..start + width))
}

fn takes_adapter(tensor: Tensor) -> bool {
    use LayerPart::*;
    let attends = |part| matches!(part, Query | Key | Value | Output);
    let feeds = |part| matches!(part, Gate | Up | Down | SharedGate | SharedUp | SharedDown);
    let recurs =
        |part| matches!(part, RecurrentQkv | RecurrentGates | Betas | Decays | RecurrentOutput);
    matches!(tensor, Tensor::Layer(_, part) if attends(part) || feeds(part) || recurs(part))
}

/// A model's weights with an adapter beside them.
pub struct Adapted<'a>(pub &'a mut dyn Weights, pub Adapter);

impl Weights for Adapted<'_> {
    fn read(&mut self, tensor: Tensor) -> Result<Stored> {
        self.0.read(tensor)
    }

    fn low_rank(&self, tensor: Tensor) -> Option<LowRank> {
        self.1.0.get(&tensor).cloned()
    }
}
