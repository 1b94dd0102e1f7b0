// The meaning of tree ensembles, and of the coupling of pairs of classes.
#include <algorithm>
#include <cmath>

#include "base/coupling.h"
#include "base/forest.h"
#include "ir/arithmetic.h"
#include "ir/reference.h"

namespace supple::reference {
namespace {

template <class Real>
Tensor trees_in(const ReferenceCall& call, const Tensor* starts) {
  using Word = typename TreeNode<Real>::Word;
  const auto integer = [](const Tensor& table, int64_t position) {
    return std::get<int64_t>(element_at(table, position));
  };
  const Tensor x = call.operands[0].dense();
  const Tensor nodes = call.operands[1].dense();
  const Tensor& roots = call.operands[2];
  const Op fold = combiner_of(call.node.op);
  Tensor result = tabulate(call, [&](int64_t) { return identity_of(fold, x.dtype()); });
  for (int64_t row = 0; row < x.shape()[0]; ++row) {
    for (int64_t tree = 0; tree < roots.shape()[0]; ++tree) {
      TreeNode<Real> node = nodes.data<TreeNode<Real>>()[integer(roots, 2 * tree)];
      while (node.span != 0) {
        const auto key =
            static_cast<Word>(key_of((x.data<Real>() + row * x.shape()[1])[node.feature]));
        node = nodes.data<TreeNode<Real>>()[node.next + (key - node.low < node.span ? 1 : 0)];
      }
      const auto start_of = [&](int64_t leaf) {
        return starts != nullptr ? integer(*starts, leaf) : leaf;
      };
      const auto leaf = static_cast<int64_t>(node.low);
      for (int64_t entry = start_of(leaf); entry < start_of(leaf + 1); ++entry) {
        Real& sum = result.data<Real>()[row * result.shape()[1] + integer(call.operands[3], entry)];
        const auto weight = static_cast<Real>(as_real(element_at(call.operands[4], entry)));
        if (fold == Op::add || std::isnan(weight)) {
          sum += weight;
        } else {
          sum = fold == Op::min ? std::min(sum, weight) : std::max(sum, weight);
        }
      }
    }
  }
  return result;
}

}  // namespace

Tensor trees(const ReferenceCall& call) {
  const std::span<const Tensor> operands = call.operands;
  const Tensor* starts = call.node.operands[5] ? &operands[5] : nullptr;
  check_forest({operands[1], operands[2], operands[3], starts}, operands[0].shape()[1],
               call.evaluate(call.node.attributes.size));
  return operands[0].dtype() == DType::f32 ? trees_in<float>(call, starts)
                                           : trees_in<double>(call, starts);
}

Tensor coupling(const ReferenceCall& call) {
  const Tensor x = call.operands[0].dense();
  Tensor result = call.new_result();
  const int64_t classes = result.shape()[1];
  std::vector<float> scratch(coupling_scratch(classes));
  for (int64_t row = 0; row < x.shape()[0]; ++row) {
    couple_row(x.data<float>() + row * x.shape()[1], classes, result.data<float>() + row * classes,
               scratch.data());
  }
  return result;
}

}  // namespace supple::reference
