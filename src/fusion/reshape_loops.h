// Choosing loop variables that make offsets linear and rows long.
#pragma once

#include "fusion/dataflow.h"

namespace supple {

/// Splits a variable that offsets divide by a factor of its extent.
///
///   j < 384: x[j//32*s + j%32]  =>  h < 12, d < 32: x[h*s + d]
void split_variables(Dataflow& flow);

/// Merges neighbouring variables that every offset walks as one. With `keep_columns`, the last
/// outer variable stays as it is.
///
///   i < m, j < n: x[i*n + j]  =>  k < m*n: x[k]
void merge_variables(Dataflow& flow, bool keep_columns);

/// Where a load jumps along the last variable and is contiguous along another, makes that one the
/// last but one, and has the kernel run in tiles whose cache lines all stay in use.
void tile_transposes(Dataflow& flow);

}  // namespace supple
