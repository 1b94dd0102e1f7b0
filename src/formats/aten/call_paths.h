// Finding a graph's inputs by where the call had them, as an archive's guards name them.
#pragma once

#include "formats/aten/guards_code.h"
#include "formats/aten/model.h"

namespace supple::aten {

/// One of a call's arguments, or a part of one. The root has the arguments as its parts.
struct CallPart {
  std::string key;  ///< Its name in the call, a dict or a class, if it has one.
  bool is_leaf = false;
  bool is_indexed = false;  ///< Whether its parts also go by their positions.
  std::vector<CallPart> parts;
};

/// The size, stride, offset or integer argument that the steps lead to.
Formula formula_at(const Steps& steps, const CallPart& call, const Model& model);

}  // namespace supple::aten
