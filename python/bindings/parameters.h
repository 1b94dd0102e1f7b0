// Finding a capture's arguments in a call that passes them another way, such as by name.
#pragma once

#include <nanobind/nanobind.h>

#include <memory_resource>
#include <vector>

namespace supple::python {

namespace nb = nanobind;

/// It borrows its description, which _torch/parameters.py makes.
class Parameters {
 public:
  explicit Parameters(nb::handle description);

  /// Gives the call's arguments in the order in which the traced call had them. False unless the
  /// function could not tell the two calls apart. `kwargs` is not valid if there are none.
  bool bind(nb::handle args, nb::handle kwargs, std::pmr::vector<nb::handle>& values) const;

 private:
  struct Parameter {
    Py_ssize_t position;  ///< -1 if it must be named.
    nb::handle name;      ///< None if it must not be.
    bool is_extra;        ///< It goes into `**kwargs`, which keeps the order.
  };

  /// Its place among the parameters, or their count if none has the name.
  size_t find(nb::handle name) const;

  std::vector<Parameter> parameters_;
};

}  // namespace supple::python
