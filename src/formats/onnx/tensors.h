// ONNX's element types, and the places where it keeps a tensor's elements.
#pragma once

#include <filesystem>
#include <map>

#include "base/files.h"
#include "formats/onnx/model.h"

namespace supple::onnx {

/// Throws, naming the type, if Supple has no such dtype.
DType dtype_from_onnx(int64_t data_type);

class TensorLoader {
 public:
  /// `file` is the model, and its external data is in `folder` or below.
  TensorLoader(MappedFile file, std::filesystem::path folder)
      : file_(std::move(file)), folder_(std::move(folder)) {}

  /// A view of a mapped file where possible, which may be misaligned.
  Tensor load(const TensorProto& proto);

 private:
  MappedFile external_bytes(const TensorProto& proto, int64_t length);

  MappedFile file_;
  std::filesystem::path folder_;
  std::map<std::filesystem::path, MappedFile> external_files_;
};

}  // namespace supple::onnx
