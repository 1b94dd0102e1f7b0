#include "dict_versions.h"

#include <dlfcn.h>

#include <unordered_map>

namespace supple::python {

#if PY_VERSION_HEX < 0x030C0000

const std::uint64_t* version_of_dict(nb::handle dict) {
  return &reinterpret_cast<PyDictObject*>(dict.ptr())->ma_version_tag;
}

#else

namespace {

/// It is never destroyed, as dicts are still freed while the process exits.
std::unordered_map<PyObject*, std::uint64_t>& counted_versions() {
  static auto* const versions = new std::unordered_map<PyObject*, std::uint64_t>();
  return *versions;
}

int count_change(int event, PyObject* dict, PyObject* /*key*/, PyObject* /*value*/) {
  constexpr int deallocated = 5;  // PyDict_EVENT_DEALLOCATED
  if (event == deallocated) {
    counted_versions().erase(dict);
  } else if (const auto found = counted_versions().find(dict); found != counted_versions().end()) {
    ++found->second;
  }
  return 0;
}

/// Dict watchers are in Python's C API, but not in the stable part that this module links.
struct DictWatcher {
  DictWatcher() {
    using Add = int(decltype(count_change)*);
    auto* const add = reinterpret_cast<Add*>(dlsym(RTLD_DEFAULT, "PyDict_AddWatcher"));
    watch = reinterpret_cast<decltype(watch)>(dlsym(RTLD_DEFAULT, "PyDict_Watch"));
    if (add != nullptr && watch != nullptr) id = add(count_change);
    PyErr_Clear();  // An interpreter has only a few watchers, and they may all be taken.
  }

  int id = -1;
  int (*watch)(int watcher, PyObject* dict) = nullptr;
};

}  // namespace

const std::uint64_t* version_of_dict(nb::handle dict) {
  static const DictWatcher watcher;
  if (watcher.id < 0) return nullptr;
  if (watcher.watch(watcher.id, dict.ptr()) != 0) throw nb::python_error();
  return &counted_versions().try_emplace(dict.ptr(), 1).first->second;
}

#endif

}  // namespace supple::python
