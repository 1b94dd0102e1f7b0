// A matrix stored as panels: [panel, row, width], with its columns padded to whole panels by zeros.
#pragma once

#include "supple/tensor.h"

namespace supple {

Dims panel_shape(const Dims& matrix, std::int64_t width);

/// Fills `panels`, which is dense and of that shape, from a matrix of any strides.
void pack_panels(const Tensor& matrix, const Tensor& panels);

/// The dense matrix of the first `columns` columns.
Tensor unpack_panels(const Tensor& panels, std::int64_t columns);

}  // namespace supple
