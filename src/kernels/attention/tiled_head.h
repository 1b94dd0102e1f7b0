// One head of attention. It takes keys a tile at a time, with an online softmax, so the scores
// never reach memory.
#pragma once

#include "kernels/attention/heads.h"

namespace supple {

struct Head {
  Matrix q;
  Matrix k;
  Matrix v;
  HeadMasks masks;
  Matrix result;  ///< f32, with contiguous rows.
  int64_t queries = 0;
  int64_t keys = 0;
  /// If not null, row i of q, k and v is row and column `places[i] - places[0]` of the masks.
  const int64_t* places = nullptr;
};

/// What all the heads of a call have in common.
class TiledAttention {
 public:
  TiledAttention(const Invocation& call, const Cpu& cpu);

  [[nodiscard]] int64_t scratch_bytes(bool has_places) const;
  /// In vector instructions, roughly.
  [[nodiscard]] double work(int64_t queries, int64_t keys) const;
  /// Into how many shares to cut each of so many heads.
  [[nodiscard]] static int64_t shares(int64_t queries, int64_t heads, int threads);
  void attend(const Head& head, int64_t share, int64_t shares, std::byte* scratch) const;

 private:
  class Share;

  const Cpu& cpu_;
  ScoreOptions options_;
  int64_t depth_;  ///< Of a query or a key.
  int64_t width_;  ///< Of a value.
  // The parts of a thread's scratch memory, in bytes. The driver's comes first.
  int64_t scores_start_;
  int64_t keys_start_;
  int64_t values_start_;
  int64_t masks_start_;
};

}  // namespace supple
