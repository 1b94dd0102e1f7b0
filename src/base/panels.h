// A matrix stored as panels, so that a product reads it in the order of memory.
//
// Panels are [panel, row, width], or [panel, row / n, width, n] where a word holds n neighbouring
// rows of a column. Zeros pad the columns to whole panels, and the rows to whole words.
#pragma once

#include "supple/tensor.h"

namespace supple {

Dims panel_shape(const Dims& matrix, std::int64_t width, std::int64_t word_terms = 1);

/// Fills `panels`, which is dense and of that shape, from a matrix of any strides.
void pack_panels(const Tensor& matrix, const Tensor& panels);

/// The matrix of the first `columns` columns, with all the rows of the words.
Tensor unpack_panels(const Tensor& panels, std::int64_t columns);

/// Copies dense [panel, row, width] panels to others of another width and the same rows. Columns
/// that either lacks are dropped, or zeros.
void change_panel_width(const Tensor& from, const Tensor& to);

}  // namespace supple
