#include "base/mistaken_files.h"

#include <algorithm>
#include <cctype>
#include <cstring>

namespace supple {
namespace {

bool contains(std::string_view bytes, std::string_view part) {
  return bytes.find(part) != std::string_view::npos;
}

bool is_web_page(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of("\xef\xbb\xbf \t\r\n"), bytes.size()));
  std::string start(bytes.substr(0, 512));
  for (char& c : start) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return start.starts_with('<') && (contains(start, "<!doctype html") || contains(start, "<html"));
}

/// It starts with the length of a JSON object, and then that object.
bool is_safetensors(std::string_view bytes) {
  std::uint64_t length = 0;
  if (bytes.size() <= sizeof length) return false;
  std::memcpy(&length, bytes.data(), sizeof length);
  return length < bytes.size() && bytes.substr(sizeof length).starts_with("{\"");
}

/// Empty unless they are of a known kind.
std::string_view description_of(std::string_view bytes) {
  if (is_web_page(bytes)) return "an HTML page: download the raw file, and not the page about it";
  if (is_safetensors(bytes))
    return "a safetensors file, which has weights and no graph: load the model in PyTorch, and use "
           "supple.export";
  if (bytes.size() >= 8 && bytes.substr(4, 4) == "ORTM")
    return "in ONNX Runtime's own .ort format: use the .onnx file that it was made from";
  if (bytes.starts_with("GGUF")) return "a GGUF file, which has weights and no graph";
  // A .pt2 archive holds a checkpoint of its example inputs.
  if (!bytes.starts_with("PK\3\4") || contains(bytes, "models/model.json")) return {};
  if (contains(bytes, "/constants.pkl"))
    return "a TorchScript file: export the original module with torch.export or to ONNX";
  if (contains(bytes, "/data.pkl"))
    return "a checkpoint from torch.save, which has no graph: load the model in PyTorch, and use "
           "supple.export";
  return {};
}

}  // namespace

void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view bytes) {
  if (bytes.starts_with("version https://git-lfs."))
    fail("cannot read {}: it is a Git LFS pointer; `git lfs pull` fetches the file", path.string());
}

void refuse_mistaken_file(const std::filesystem::path& path, std::string_view bytes) {
  refuse_lfs_pointer(path, bytes);
  if (const std::string_view description = description_of(bytes); !description.empty())
    fail("cannot read {}: it is {}", path.string(), description);
}

}  // namespace supple
