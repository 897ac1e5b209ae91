// Internal: the part of a network that works on each distinct row of a batch, and not on each example.
//
// Most of what a network wants from the embeddings is a sum over the fields of some function of one field's
// row: its product with that field's block of the first layer's weights, its squares, its first-order weight.
// Few of a batch's ids are distinct, so these terms are worked out once for each row, and then pooled. In the
// backward pass, the gradients of a row's examples are added up before they meet any weight.
//
// Both passes take the sums a few columns at a time, in panels. All that a panel needs then stays in a core's
// second-level cache, where whole rows of terms would not.
#pragma once

#include <functional>
#include <vector>

#include "holdall/model/network/field_batch.h"
#include "holdall/model/network/field_kernels.h"
#include "holdall/model/network/network.h"

namespace holdall::detail {

/// It holds the working memory between batches. No result depends on the number of threads, and no sum on
/// the other examples.
class FieldPass {
 public:
  /// Gets a field's rows and their gradient, on the thread that has just written it.
  using FieldHandler =
      std::function<void(std::size_t field, const Matrix& rows, const Matrix& d_rows, int worker)>;

  /// A thread works on about `cached_rows` distinct rows at a time, but on at least one field.
  explicit FieldPass(const Network& network, std::size_t cached_rows = 1536);

  /// Pools each example's terms. The batch and the parameters must last until `backward` is done.
  void forward(const FieldBatch& batch, float* parameters, int threads);
  /// After that, if there is to be a backward pass.
  void make_room_for_gradients();
  /// Gives the tile its examples, which are those from `first` on.
  void prepare(Tile& tile, std::size_t first) const;
  /// After the backward passes of all tiles. `d_rows` is laid out as the batch's rows. Of `gradients`, it
  /// replaces the layout's `field_parameters`.
  void backward(float* d_rows, float* gradients, int threads, const FieldHandler& on_field);

 private:
  /// Some columns of a field sum.
  struct Part {
    const FieldSum* sum;
    std::size_t first_in_sum;
    std::size_t first_in_panel;
    std::size_t columns;

    Matrix in(const Matrix& panel) const { return panel.slice(first_in_panel, columns); }
  };
  struct Panel {
    std::size_t first_column = 0;
    std::size_t columns = 0;
    std::vector<Part> parts;
  };
  struct alignas(kCacheLine) Worker {
    /// The terms, or their gradients.
    Scratch<float> terms;
    /// Where each field starts among those, in rows.
    std::vector<std::uint32_t> starts;
    Scratch<float> transposed;
  };
  struct Projected {
    Scratch<float> embeddings;
    Scratch<float> gradient;
  };

  void cut_into_panels();
  /// In a linear model of one label, a row is one weight, which is summed where it lies.
  bool are_rows_terms() const { return stride_ == 1; }
  static PlainTerms plain_terms_in(const Panel& panel, const Matrix& terms);
  Matrix rows_in(float* all, std::size_t field) const;
  Matrix embeddings_of(std::size_t field) const;
  Matrix block_of(const Part& part, std::size_t field, float* flat) const;
  void project(std::size_t field);
  void write_terms(const Panel& panel, std::size_t field, const Matrix& terms) const;
  void sum_terms(const Panel& panel, std::size_t first_field, std::size_t end_field,
                 std::size_t first_example, const Matrix& sums, Worker& worker) const;
  void pool(const Panel& panel, std::size_t first_example, std::size_t examples, Worker& worker) const;
  Matrix d_embeddings_of(std::size_t field, float* d_rows) const;
  void pass_back(const Panel& panel, std::size_t field, float* d_rows, float* gradients,
                 Worker& worker) const;
  void finish_field(std::size_t field, float* d_rows, float* gradients, Worker& worker) const;

  const Network& network_;
  std::size_t cached_rows_;
  /// The first has all that is not a wide product, and may be empty.
  std::vector<Panel> panels_;
  /// By field sum, among the columns of all.
  std::vector<std::size_t> first_columns_;
  std::size_t stride_ = 0;
  FieldBatch batch_;
  float* parameters_ = nullptr;
  /// Where each field's rows start, in floats.
  std::vector<std::size_t> row_starts_;
  /// The fields, from the one with the most rows on.
  std::vector<std::size_t> order_;
  std::vector<Projected> projected_;
  Scratch<float> sum_memory_;
  Scratch<float> d_sum_memory_;
  Scratch<float> d_input_memory_;
  Matrix sums_;
  Matrix d_sums_;
  Matrix d_input_;
  std::vector<Worker> workers_;
};

}  // namespace holdall::detail
