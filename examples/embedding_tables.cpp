// Matrix factorisation on the operator alone: a rating is the dot product of a user's and an item's row.
#include "holdall/embedding/embedding_tables.h"

#include <iostream>
#include <vector>

int main() try {
  constexpr int kDim = 8;
  holdall::EmbeddingTables tables({{.name = "users", .rows = 3, .dim = kDim, .init_bound = 0.5F},
                                   {.name = "items", .rows = 2, .dim = kDim, .init_bound = 0.5F}},
                                  {.kind = holdall::OptimizerKind::rowwise_adagrad, .learning_rate = 0.3F});

  // Four examples. The ids go feature by feature, and here each bag holds one.
  const std::vector<int> indices = {0, 0, 1, 2, /* items: */ 0, 1, 0, 1};
  const std::vector<int> offsets = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  const std::vector<float> ratings = {5, 1, 4, 2};

  float loss = 0;
  for (int step = 0; step < 200; ++step) {
    const std::vector<float> rows = tables.forward({indices, offsets});  // [4, 2 * kDim]
    std::vector<float> gradient(rows.size());
    loss = 0;
    for (std::size_t example = 0; example < ratings.size(); ++example) {
      const std::size_t user = example * 2 * kDim;
      const std::size_t item = user + kDim;
      float error = -ratings[example];
      for (int d = 0; d < kDim; ++d) error += rows[user + d] * rows[item + d];
      for (int d = 0; d < kDim; ++d) {
        gradient[user + d] = error * rows[item + d];
        gradient[item + d] = error * rows[user + d];
      }
      loss += error * error;
    }
    tables.backward(gradient);  // Also updates the rows.
  }
  std::cout << "squared error " << loss << '\n';
  return loss < 0.01F ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
