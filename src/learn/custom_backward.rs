//! Adds an operation with a custom backward pass to candle's autograd graph. If these operations
//! were composed from candle's primitives, most would spend longer on intermediate tensors than on
//! arithmetic.

use std::sync::Mutex;

use candle_core::{CpuStorage, CustomOp3, Device, Layout, Result, Shape, Tensor};

struct CustomBackward<F> {
    /// The forward result, which is already computed. candle takes it as soon as the operation is
    /// applied.
    result: Mutex<Vec<f32>>,
    shape: Shape,
    back: F,
}

impl<F: Fn(&Tensor) -> Result<Vec<Tensor>>> CustomOp3 for CustomBackward<F> {
    fn name(&self) -> &'static str {
        "custom-backward"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let result = std::mem::take(&mut *self.result.lock().expect("nothing else locks it"));
        Ok((CpuStorage::F32(result), self.shape.clone()))
    }

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let mut found = (self.back)(&gradient.detach().contiguous()?)?.into_iter();
        Ok((found.next(), found.next(), found.next()))
    }
}

/// Wraps `result`, which was computed from up to three `inputs`, as a tensor in the autograd graph.
/// `back` maps the result's gradient to the gradients of the inputs.
pub fn with_backward<const N: usize>(
    inputs: [&Tensor; N],
    (result, shape): (Vec<f32>, impl Into<Shape>),
    back: impl Fn(&Tensor) -> Result<[Tensor; N]> + Send + Sync + 'static,
) -> Result<Tensor> {
    const { assert!(0 < N && N <= 3) };
    let back = move |gradient: &Tensor| back(gradient).map(Vec::from);
    let operation = CustomBackward { result: result.into(), shape: shape.into(), back };
    inputs[0].apply_op3(inputs[1 % N], inputs[2 % N], operation)
}

pub fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.detach().flatten_all()?.to_vec1()
}

pub fn tensor(values: Vec<f32>, shape: impl Into<Shape>) -> Result<Tensor> {
    Tensor::from_vec(values, shape.into(), &Device::Cpu)
}

/// Asserts that the gradient of `operation` for each of its random inputs matches a finite
/// difference.
#[cfg(test)]
pub fn check_gradients(shapes: &[(usize, usize)], operation: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let random = std::cell::RefCell::new(fastrand::Rng::with_seed(1));
    let draw = |shape: Shape| {
        let values = (0..shape.elem_count()).map(|_| 2.0 * random.borrow_mut().f32() - 1.0);
        tensor(values.collect(), shape).unwrap()
    };
    let track = |&shape: &(usize, usize)| candle_core::Var::from_tensor(&draw(shape.into()));
    let inputs = Vec::from_iter(shapes.iter().map(|it| track(it).unwrap().into_inner()));
    let weights = draw(operation(&inputs).unwrap().shape().clone());
    let loss = |inputs: &[Tensor]| (operation(inputs).unwrap() * &weights).unwrap().sum_all();
    let gradients = loss(&inputs).unwrap().backward().unwrap();
    for (index, input) in inputs.iter().enumerate() {
        let way = draw(input.shape().clone());
        let gradient = gradients.get(input).unwrap();
        let loss_at = |distance: f64| {
            let mut moved = inputs.clone();
            moved[index] = (input + (&way * distance).unwrap()).unwrap();
            values(&loss(&moved).unwrap()).unwrap()[0]
        };
        let grad = (loss_at(0.01) - loss_at(-0.01)) / 0.02;
        let claimed = values(&(gradient * &way).unwrap()).unwrap().iter().sum::<f32>();
        assert!((grad / claimed - 1.0).abs() < 0.01, "input {index}: {grad}, not {claimed}");
    }
}
