// ONNX's element types, and the places where it keeps a tensor's elements.
#pragma once

#include <filesystem>
#include <map>

#include "base/files.h"
#include "formats/onnx/model.h"

namespace supple::onnx {

/// Its name in ONNX, or "unknown".
std::string_view type_name(int64_t data_type);
/// Throws, naming the type, if Supple has no such dtype.
DType dtype_from_onnx(int64_t data_type);
bool has_dtype(int64_t data_type);
int64_t dtype_to_onnx(DType dtype);

class TensorLoader {
 public:
  /// `file` is the model at `path`, and its external data is in that folder or below. With an
  /// empty path it can have none.
  TensorLoader(MappedFile file, std::filesystem::path path)
      : file_(std::move(file)), path_(std::move(path)) {}

  [[nodiscard]] const MappedFile& file() const { return file_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// A view of a mapped file where possible, which may be misaligned.
  Tensor load(const TensorProto& proto);
  /// The raw or external data of a tensor of any type. It is empty if typed fields hold them.
  MappedFile raw_bytes(const TensorProto& proto);

 private:
  /// With no length given here or in the file, it runs to the end.
  MappedFile external_bytes(const TensorProto& proto, std::optional<int64_t> given);

  MappedFile file_;
  std::filesystem::path path_;
  std::map<std::filesystem::path, MappedFile> external_files_;
};

}  // namespace supple::onnx
