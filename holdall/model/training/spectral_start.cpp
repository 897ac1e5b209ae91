#include "holdall/model/training/spectral_start.h"

#include <cmath>
#include <numeric>

#include "holdall/base/parallel.h"
#include "holdall/base/sleep.h"
#include "holdall/embedding/embedding_tables.h"
#include "holdall/embedding/row_format.h"
#include "holdall/model/network/ranking_kernels.h"

namespace holdall::detail {
namespace {

// More rounds find the exact subspace, which is a worse start.
constexpr int kPowerRounds = 3;
// So many users' vectors are in memory at once.
constexpr std::size_t kUsersOfPiece = 1 << 15;
constexpr std::int64_t kGramParts = 16;

// Some users' rows of the normalised matrix.
struct SparseRows {
  std::vector<std::int64_t> items;
  std::vector<std::int64_t> offsets = {0};
  std::vector<float> weights;
};

SparseRows normalised_rows(const Histories& histories, std::span<const std::int64_t> popularity,
                           std::size_t first_user) {
  SparseRows rows;
  std::vector<std::uint32_t> positives;
  for (std::size_t user = first_user; user < std::min(first_user + kUsersOfPiece, histories.users());
       ++user) {
    positives.clear();
    histories.add_positives(user, positives);
    for (const std::uint32_t item : positives) {
      rows.items.push_back(item);
      rows.weights.push_back(
          1 / std::sqrt(static_cast<float>(positives.size()) * static_cast<float>(popularity[item])));
    }
    rows.offsets.push_back(std::ssize(rows.items));
  }
  return rows;
}

std::vector<double> gram_of(const Matrix& basis) {
  const std::size_t dim = basis.columns;
  const std::int64_t part_rows = static_cast<std::int64_t>(basis.rows) / kGramParts + 1;
  std::vector<float> parts(kGramParts * dim * dim);
  parallel_ranges(static_cast<std::int64_t>(basis.rows), part_rows, [&](std::size_t begin, std::size_t end) {
    const Matrix some = basis.some_rows(begin, end - begin);
    multiply(some.t(), some, {&parts[begin / part_rows * dim * dim], dim, dim, dim});
  });
  std::vector<double> gram(dim * dim);
  for (std::size_t at = 0; at < parts.size(); ++at) gram[at % gram.size()] += parts[at];
  return gram;
}

// The upper triangle that makes columns with this Gram matrix orthonormal, by Gram and Schmidt's steps. A
// column that the earlier ones span becomes zero.
std::vector<float> orthonormaliser_of(std::span<const double> gram, std::size_t dim) {
  std::vector<double> lower(dim * dim);
  std::vector<double> inverse(dim * dim);
  std::vector<float> result(dim * dim);
  for (std::size_t row = 0; row < dim; ++row) {
    double* const own = &lower[row * dim];
    for (std::size_t earlier = 0; earlier < row; ++earlier) {
      const double rest =
          gram[row * dim + earlier] - std::inner_product(own, own + earlier, &lower[earlier * dim], 0.0);
      own[earlier] = rest * inverse[earlier * dim + earlier];
    }
    const double left = gram[row * dim + row] - std::inner_product(own, own + row, own, 0.0);
    if (!(left > 1e-4 * gram[row * dim + row])) continue;
    double* const inverted = &inverse[row * dim];
    inverted[row] = 1;
    for (std::size_t earlier = 0; earlier < row; ++earlier) {
      for (std::size_t column = 0; column <= earlier; ++column)
        inverted[column] -= own[earlier] * inverse[earlier * dim + column];
    }
    for (std::size_t column = 0; column <= row; ++column)
      result[column * dim + row] = static_cast<float>(inverted[column] /= std::sqrt(left));
  }
  return result;
}

// A pass of the operator over the users' bags multiplies by the matrix, and its gradient by the transpose.
Scratch<float> leading_subspace(const Histories& histories, std::size_t items, std::size_t dim,
                                std::uint64_t seed) {
  const std::vector<std::int64_t> popularity = histories.popularity(items);
  EmbeddingTables table(
      {{"basis", static_cast<std::int64_t>(items), static_cast<std::int64_t>(dim), Precision::fp32, 1}}, {},
      {.seed = seed});
  const Matrix basis{reinterpret_cast<float*>(table.weights(0).data()), items, dim, dim};
  Scratch<float> sums(items * dim);
  const Matrix product{sums.data(), items, dim, dim};
  Scratch<float> users;
  Lookup lookup;
  for (int round = 0; round < kPowerRounds; ++round) {
    fill(product, 0);
    for (std::size_t first = 0; first < histories.users(); first += kUsersOfPiece) {
      check_interrupt();
      const SparseRows rows = normalised_rows(histories, popularity, first);
      users.resize((rows.offsets.size() - 1) * dim);
      table.forward({rows.items, rows.offsets, rows.weights}, users.span(), lookup);
      table.add_dense_gradient(lookup, users.span(), std::array{sums.span()});
    }
    std::vector<float> triangle = orthonormaliser_of(gram_of(product), dim);
    parallel_ranges(static_cast<std::int64_t>(items), 1024, [&](std::size_t begin, std::size_t end) {
      multiply(product.some_rows(begin, end - begin), {triangle.data(), dim, dim, dim},
               basis.some_rows(begin, end - begin));
    });
  }
  copy(basis, product);
  return sums;
}

}  // namespace

void add_spectral_start(const Histories& histories, std::uint64_t seed, EmbeddingOperator& tables,
                        std::size_t table) {
  const Table& shape = tables.tables()[table];
  const std::size_t items = shape.rows - 1;
  const std::size_t dim = shape.dim;
  const Scratch<float> basis = leading_subspace(histories, items, dim, seed);
  double lengths = 0;
  for (std::size_t item = 0; item < items; ++item)
    lengths += std::sqrt(product_of_rows(&basis[item * dim], &basis[item * dim], dim));
  const auto scale = static_cast<float>(static_cast<double>(items) / lengths);

  const TableChunks chunks = tables.chunks();
  std::vector<float> values;
  for (std::size_t index = 0; index < chunks.shards().size(); ++index) {
    const Shard& shard = chunks.shards()[index];
    if (shard.table != table) continue;
    for (const Chunk& chunk : chunks.cut(index, TableArray::weights)) {
      chunks.change(chunk, [&](std::span<std::byte> bytes) {
        values.resize(chunk.rows * shard.columns);
        dequantize_rows(bytes, shard.columns, row_format_of(shape.precision), values);
        for (std::int64_t own = 0; own < chunk.rows; ++own) {
          const std::int64_t row = shard.first_row + (chunk.first_row + own) * shard.row_step;
          for (std::int64_t column = 0; row != 0 && column < shard.columns; ++column)
            values[own * shard.columns + column] +=
                scale * basis[(row - 1) * dim + shard.first_column + column];
        }
        quantize_rows(values, shard.columns, row_format_of(shape.precision), bytes);
      });
    }
  }
}

}  // namespace holdall::detail
