#include "runtime/attention.h"

#include <algorithm>
#include <array>

#include "runtime/thread_pool.h"

namespace supple {
namespace {

constexpr int64_t block_queries = 24;

/// Where each part of a thread's scratch starts, in floats. `Size` is a number or an expression.
template <class Size>
struct ScratchLayout {
  ScratchLayout(const Microkernels& kernels, Size keys, Size depth, Size width) {
    // Each count is padded by a whole panel or vector, which is simpler than rounding it up.
    values = (keys + kernels.panel_width) * depth;
    scores = values + keys * (width + kernels.lanes) + kernels.lanes;
    end = scores + block_queries * (keys + 2 * kernels.lanes) + kernels.lanes;
  }

  Size values;
  Size scores;
  Size end;
};

/// One head's keys and values, packed into a thread's scratch.
class Head {
 public:
  Head(const Attention& job, const Microkernels& kernels, int64_t position, float* scratch)
      : job_(job), kernels_(kernels), position_(position), keys_(scratch) {
    const ScratchLayout<int64_t> layout(kernels, job.keys, job.depth, job.width);
    values_ = scratch + layout.values / kernels.lanes * kernels.lanes;
    scores_ = scratch + layout.scores / kernels.lanes * kernels.lanes;
    const MatrixView<float> k = job.k.at(job.batch, position);
    const MatrixView<float> transposed{k.data, k.column_stride, k.row_stride};
    for_each_panel(job.keys, [&](int64_t column, int64_t columns, int64_t stride) {
      kernels.pack(from_corner(transposed, 0, column), job.depth, columns,
                   keys_ + column * job.depth, stride);
    });
    const MatrixView<float> v = job.v.at(job.batch, position);
    for_each_panel(job.width, [&](int64_t column, int64_t columns, int64_t stride) {
      kernels.pack(from_corner(v, 0, column), job.keys, columns, values_ + column * job.keys,
                   stride);
    });
  }

  void attend(int64_t first, int64_t rows) const {
    // An odd number of vectors spreads the rows over the cache's sets.
    const int64_t stride = (divide_up(job_.keys, kernels_.lanes) | 1) * kernels_.lanes;
    const auto rows_of = [&](const auto& operand) {
      return from_corner(operand.at(job_.batch, position_), first, 0);
    };
    // Scores are computed to the end of their last vector, so the softmax reads nothing stale.
    multiply(rows_of(job_.q), keys_, job_.depth, {scores_, stride}, rows,
             round_up(job_.keys, kernels_.lanes));
    std::array<float, block_queries> inverse_sums;
    kernels_.softmax({scores_, stride, rows, job_.keys, rows_of(job_.bias), rows_of(job_.keep),
                      job_.options, inverse_sums.data()});
    const MatrixView<float> result = rows_of(job_.result);
    multiply({scores_, stride, 1}, values_, job_.keys, result, rows, job_.width);
    kernels_.scale_rows(const_cast<float*>(result.data), result.row_stride, rows, job_.width,
                        inverse_sums.data());
  }

 private:
  template <class Visit>
  void for_each_panel(int64_t total, Visit visit) const {
    for (int64_t column = 0; column < total; column += kernels_.panel_width) {
      const int64_t columns = std::min(kernels_.panel_width, total - column);
      visit(column, columns, (columns + kernels_.lanes - 1) & -kernels_.lanes);
    }
  }

  void multiply(MatrixView<float> lhs, const float* panels, int64_t depth, MatrixView<float> result,
                int64_t rows, int64_t total_columns) const {
    for_each_panel(total_columns, [&](int64_t column, int64_t columns, int64_t stride) {
      int64_t done = 0;
      do {
        kernels_.multiply({from_corner(lhs, 0, done), panels + column * depth + done * stride,
                           stride, const_cast<float*>(result.data) + column, result.row_stride,
                           rows, columns, std::min(depth_block, depth - done), done > 0});
        done += depth_block;
      } while (done < depth);
    });
  }

  const Attention& job_;
  const Microkernels& kernels_;
  int64_t position_;
  float* keys_;
  float* values_ = nullptr;
  float* scores_ = nullptr;
};

}  // namespace

sym::Expr attention_scratch_bytes(const Microkernels& microkernels, sym::Expr keys, sym::Expr depth,
                                  sym::Expr width) {
  return ScratchLayout<sym::Expr>(microkernels, keys, depth, width).end * size_of(DType::f32);
}

void run_attention(const Attention& job, const Workers& workers) {
  const int64_t heads = product_of(job.batch);
  const int64_t lanes = workers.microkernels.lanes;
  // Packing a head costs about as much as 16 queries, and the softmax as much as 32 columns.
  const double work =
      static_cast<double>(heads * (job.queries + 16)) *
      static_cast<double>(divide_up(job.keys, lanes) * (job.depth + job.width + 32));
  const int threads = threads_for(work, workers.threads);
  // A head is shared out only when there are too few to go round, as each share packs it again.
  const int64_t blocks = divide_up(job.queries, block_queries);
  const int64_t shares = threads == 1 ? 1 : std::min(blocks, divide_up(4L * threads, heads));
  parallel_for(heads * shares, threads, [&](int64_t task, int thread) {
    const Head head(job, workers.microkernels, task / shares,
                    reinterpret_cast<float*>(workers.scratch_of(thread)));
    const int64_t share = task % shares;
    for (int64_t block = blocks * share / shares; block < blocks * (share + 1) / shares; ++block) {
      const int64_t first = block * block_queries;
      head.attend(first, std::min(block_queries, job.queries - first));
    }
  });
}

}  // namespace supple
