// How a generated kernel's work is dealt out to a GPU's threads. The generated code and the launch
// both follow it, so NVRTC compiles this file too.
#pragma once

namespace supple {

/// The oldest GPU that NVRTC 13 compiles for.
inline constexpr int oldest_capability = 75;

struct Grid {
  /// A cell is one place in the result of a reduction, and a team of threads folds its terms.
  enum class Mapping : unsigned char {
    elements,  ///< A thread for each pack.
    tiles,     ///< A block for each square tile, which it transposes in shared memory.
    rows,      ///< A team along x for each cell.
    columns,   ///< A team along y for each cell, so that neighbouring threads have neighbouring
               ///< cells.
  };

  static constexpr int warp = 32;
  static constexpr int max_block = 512;
  static constexpr int tile_side = 32;
  static constexpr int tile_rows_at_once = 8;

  Mapping mapping = Mapping::elements;
  int pack = 1;  ///< The neighbouring elements that a thread takes at once.
  /// If not 0, a thread keeps its part of the row in registers, and it is at most this many packs.
  int kept_packs = 0;
};

}  // namespace supple
