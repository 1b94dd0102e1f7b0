#include "kernels/table.h"

#include <algorithm>
#include <array>

namespace supple {

extern const CpuKernel matmul_on_cpu, matmul_blocks_on_cpu, convolution_on_cpu, attention_on_cpu,
    ragged_attention_on_cpu, mask_peaks_on_cpu, attention_gradients_on_cpu, filter_gradients_on_cpu,
    scan_on_cpu, sort_on_cpu, scatter_on_cpu, trees_on_cpu, coupling_on_cpu, copy_on_cpu;

namespace cuda {
GpuKernel run_matmul, run_convolution, run_attention, run_scan, run_sort, run_scatter;
}

const LibraryKernel& find_library_kernel(std::string_view name) {
  static constexpr std::array kernels = {
      LibraryKernel{"matmul", &matmul_on_cpu, cuda::run_matmul},
      LibraryKernel{"matmul_blocks", &matmul_blocks_on_cpu},
      LibraryKernel{"convolution", &convolution_on_cpu, cuda::run_convolution},
      LibraryKernel{"attention", &attention_on_cpu, cuda::run_attention},
      LibraryKernel{"ragged_attention", &ragged_attention_on_cpu},
      LibraryKernel{"mask_peaks", &mask_peaks_on_cpu},
      LibraryKernel{"attention_gradients", &attention_gradients_on_cpu},
      LibraryKernel{"filter_gradients", &filter_gradients_on_cpu},
      LibraryKernel{"scan", &scan_on_cpu, cuda::run_scan},
      LibraryKernel{"sort", &sort_on_cpu, cuda::run_sort},
      LibraryKernel{"scatter", &scatter_on_cpu, cuda::run_scatter},
      LibraryKernel{"trees", &trees_on_cpu},
      LibraryKernel{"coupling", &coupling_on_cpu},
      LibraryKernel{"copy", &copy_on_cpu},
  };
  const auto* found = std::ranges::find(kernels, name, &LibraryKernel::name);
  if (found == kernels.end()) fail("there is no library kernel {}", quote(name));
  return *found;
}

}  // namespace supple
