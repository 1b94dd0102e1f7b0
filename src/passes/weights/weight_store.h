// The packed weights of the whole process. Captures, plans and programs that make the same form of
// the same numbers get one copy, which lasts as long as any of them.
#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "supple/tensor.h"

namespace supple {

struct WeightRequest {
  std::vector<Tensor> sources;
  std::string_view form;  ///< Names what is made of them.
  Dims shape;             ///< Of that, as is the next.
  DType dtype = sources[0].dtype();
};

/// One tensor for each request. `fill` writes each that the store lacks, given the request's
/// position. Those lie side by side, in order, so that a model streams through them.
std::vector<Tensor> obtain_weights(std::span<const WeightRequest> requests,
                                   FunctionRef<void(size_t, const Tensor&)> fill);

}  // namespace supple
