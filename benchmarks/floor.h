// The memory traffic that no training step can avoid, with none of its work.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace holdall::bench {

/// Distinct rows of one size, in the order of their addresses.
struct FloorRows {
  std::size_t row_bytes = 0;
  std::vector<std::byte*> rows;
};

/// Reads each row, writes the output, reads the gradient, then reads each row and writes it back unchanged.
void floor_step(std::span<const FloorRows> groups, std::span<float> output, std::span<const float> gradient);

}  // namespace holdall::bench
