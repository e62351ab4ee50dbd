//! Does the arithmetic of the forward pass on slices of floats. It knows nothing of the model.

/// A matrix whose elements lie in a slice, perhaps with gaps between them.
#[derive(Clone, Copy)]
pub(super) struct MatrixView<'a> {
    elements: &'a [f32],
    rows: usize,
    columns: usize,
    /// The distance in the slice from one row to the next.
    row_stride: usize,
    column_stride: usize,
}

impl<'a> MatrixView<'a> {
    /// Views rows whose elements lie side by side. This panics unless the slice holds them all.
    pub fn new(elements: &'a [f32], rows: usize, columns: usize, row_stride: usize) -> Self {
        assert!(holds_matrix(elements, rows, columns, row_stride));
        Self {
            elements,
            rows,
            columns,
            row_stride,
            column_stride: 1,
        }
    }

    pub fn transposed(self) -> Self {
        Self {
            elements: self.elements,
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }
}

/// Adds `a` times `b` to the matrix in `sum`, whose rows are `row_stride` apart.
pub(super) fn add_product(sum: &mut [f32], row_stride: usize, a: MatrixView, b: MatrixView) {
    assert_eq!(a.columns, b.rows);
    assert!(holds_matrix(sum, a.rows, b.columns, row_stride));
    assert!(row_stride >= b.columns);
    // SAFETY: By these assertions and that of `MatrixView::new`, every element lies within its slice,
    // and no two elements of the sum are at one place.
    unsafe {
        matrixmultiply::sgemm(
            a.rows,
            a.columns,
            b.columns,
            1.0,
            a.elements.as_ptr(),
            a.row_stride as isize,
            a.column_stride as isize,
            b.elements.as_ptr(),
            b.row_stride as isize,
            b.column_stride as isize,
            1.0,
            sum.as_mut_ptr(),
            row_stride as isize,
            1,
        );
    }
}

fn holds_matrix(elements: &[f32], rows: usize, columns: usize, row_stride: usize) -> bool {
    rows > 0 && columns > 0 && (rows - 1) * row_stride + columns <= elements.len()
}

pub(super) fn add(sum: &mut [f32], other: &[f32]) {
    for (sum, other) in sum.iter_mut().zip(other) {
        *sum += other;
    }
}

/// Replaces the values with the softmax of their products with `scale`.
pub(super) fn softmax(values: &mut [f32], scale: f32) {
    // Subtracting the largest value keeps the exponentials from overflowing.
    let largest = values.iter().copied().fold(f32::MIN, f32::max);
    for value in values.iter_mut() {
        *value = ((*value - largest) * scale).exp();
    }
    let inverse_sum = values.iter().sum::<f32>().recip();
    for value in values {
        *value *= inverse_sum;
    }
}

pub(super) fn scale_to_unit_length(vector: &mut [f32]) {
    let sum_of_squares: f32 = vector.iter().map(|value| value * value).sum();
    let length = sum_of_squares.sqrt().max(f32::MIN_POSITIVE);
    for value in vector {
        *value /= length;
    }
}

/// The error function is Abramowitz and Stegun's 7.1.28, which needs no exponential and so vectorizes.
#[inline]
pub(super) fn gelu(x: f32) -> f32 {
    let z = (x.abs() * std::f32::consts::FRAC_1_SQRT_2).min(6.0);
    let base = 1.0
        + z * (0.070_523_08
            + z * (0.042_282_01
                + z * (0.009_270_527
                    + z * (0.000_152_014_3 + z * (0.000_276_567_2 + z * 0.000_043_063_8)))));
    let fourth_power = (base * base) * (base * base);
    let sixteenth_power = (fourth_power * fourth_power) * (fourth_power * fourth_power);
    let erf = 1.0 - 1.0 / sixteenth_power;
    0.5 * (x + x.abs() * erf)
}
