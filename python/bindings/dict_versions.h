// A number for each dict that changes whenever the dict does, so that a guard can skip the rest.
//
// Up to Python 3.11 it is a field of the dict. Later versions call a watcher on each change, and
// the number is one that we count. All of this needs the GIL.
#pragma once

#include <cstdint>

#include "arrays.h"

namespace supple::python {

/// Where the dict's number is for as long as the dict lives, or null if it has none. It is never 0.
/// `supple._torch.guards` tests whether it follows the attributes of an instance.
const std::uint64_t* version_of_dict(nb::handle dict);

}  // namespace supple::python
