// The one exception type that Supple throws.
#pragma once

#include <stdexcept>

namespace supple {

/// A bad model, a bad input or an unsupported feature. The message names the place, the op and
/// the values. Whatever threw it stays usable.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace supple
