// Why a value goes through memory, and so why fusion stops there.
#pragma once

#include <cstdint>
#include <string_view>

namespace supple {

/// `describe` says what each means.
enum class Boundary : std::uint8_t {
  given,
  output,
  library_result,
  library_operand,
  library_layout,
  full_kernel,
  tangled_index,
  gathered,
  several_readers,
  many_pieces,
  pieces_across_vectors,
  other_rows,
  recomputed,
  shared_product,
  reader_reduces,
  reader_is_large,
  reader_rearranges,
  reader_is_taken,
};

/// A sentence for people, about the value.
std::string_view describe(Boundary boundary);

}  // namespace supple
