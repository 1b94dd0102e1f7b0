#include "fusion/boundary.h"

namespace supple {

std::string_view describe(Boundary boundary) {
  switch (boundary) {
    case Boundary::given: return "It is an input or a constant.";
    case Boundary::output: return "It is an output.";
    case Boundary::library_result: return "A hand-written kernel makes it, and writes to memory.";
    case Boundary::library_operand: return "A hand-written kernel reads it, from memory.";
    case Boundary::library_layout:
      return "A hand-written kernel reads it, and cannot take this view as strides.";
    case Boundary::full_kernel: return "Its reader's kernel has as many ops as a kernel may.";
    case Boundary::tangled_index: return "It is read through so many views that a copy is cheaper.";
    case Boundary::gathered: return "It is read at positions that depend on data.";
    case Boundary::several_readers:
      return "It is read in several places, and costs too much to compute for each.";
    case Boundary::many_pieces:
      return "It joins too many pieces for a reader to choose among, so each is written in place.";
    case Boundary::pieces_across_vectors:
      return "It is joined along its last axis, where a reader's vectors would straddle pieces.";
    case Boundary::other_rows:
      return "It is a reduction, and its reader does not work through the same rows once each.";
    case Boundary::recomputed:
      return "It is costly, and its reader would compute each element many times.";
    case Boundary::shared_product:
      return "Several kernels read this product, so none can be its epilogue.";
    case Boundary::reader_reduces:
      return "Its reader has a reduction, and a product's epilogue sees only a tile at a time.";
    case Boundary::reader_is_large:
      return "Its reader touches more tensors than a product's epilogue may.";
    case Boundary::reader_rearranges:
      return "Its reader moves, repeats or drops elements, or has just one column, so it cannot "
             "take the product a block at a time.";
    case Boundary::reader_is_taken: break;
  }
  return "Its reader is already the epilogue of another product.";
}

}  // namespace supple
