// Internal: a request's rows on their way to the model's encoder.
#pragma once

#include <functional>
#include <optional>

#include "holdall/base/text.h"
#include "holdall/data/source/row_collector.h"
#include "holdall/model/serve_options.h"
#include "holdall/serving/memory_budget.h"
#include "holdall/serving/refusal.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// The rows of a request that start in this range of its bytes.
struct RequestPart {
  std::size_t begin = 0;
  std::size_t end = SIZE_MAX;
};

/// A bad value throws ValueError that names its row and column, at the latest in `finish`.
class RequestRows {
 public:
  using TakePiece = std::function<void(std::span<const std::uint32_t>)>;

  /// Examples go to `take_piece` whenever they have become many, so that a large request is never held whole.
  RequestRows(const ServedModel& its_model, const ServeOptions& options, WorkingMemory& its_memory,
              TakePiece take_piece)
      : model(its_model),
        memory(its_memory),
        rows_(its_model.columns.size()),
        options_(options),
        shared_(its_model.columns.size()),
        take_piece_(std::move(take_piece)) {}

  /// The number of the row that is being given.
  std::int64_t row() const { return rows_.row(); }
  /// These take a position in the model's `columns`.
  bool has(std::size_t column) const { return rows_.has(column); }
  void set(std::size_t column, const Value& value) {
    if (is_shared(column)) refuse_shared(column);
    grow(growth_of(column, value));
    rows_.set(column, value);
  }
  /// Before the first row, a cell that all rows have.
  void share(std::size_t column, Value value);
  bool is_shared(std::size_t column) const { return shared_[column].has_value(); }
  std::size_t shared_cells() const { return shared_cells_; }
  void end_row();
  /// Before the first row, counts one that another core reads.
  void skip_row() { rows_.skip_row(); }
  /// The examples that `take_piece` has not had.
  ExampleWords finish();

  /// Such as `rows[3]["age"]`, for the row that is being given.
  std::string place_of(std::string_view column) const { return model.requests.info.place(row(), column); }

  static std::string place_of_shared(std::string_view column) { return "shared[" + quote(column) + ']'; }

  const ServedModel& model;
  WorkingMemory& memory;
  /// Of the rows that are encoded. They count only if the whole request succeeds.
  InputTally tally;

 private:
  /// The most bytes that a cell's byte, and a list's item, take at once on their way through the model.
  static constexpr std::size_t kGrowthOfByte = 6;
  static constexpr std::size_t kGrowthOfItem = 96;

  static std::size_t most_items(const Value& value);
  std::size_t growth_of(std::size_t column, const Value& value) const {
    return value.bytes.size() * kGrowthOfByte +
           (model.columns[column].takes_lists ? most_items(value) * kGrowthOfItem : 0);
  }
  void grow(std::size_t bytes) {
    block_growth_ += bytes;
    memory.add(bytes);
  }
  [[noreturn]] void refuse_shared(std::size_t column) const;
  void encode_rows();
  EncodedBlock encode(const ColumnBlock& block);

  RowCollector rows_;
  const ServeOptions& options_;
  /// By position in the model's `columns`.
  std::vector<std::optional<SharedCell>> shared_;
  std::size_t shared_cells_ = 0;
  /// What the shared cells add to each row.
  std::int64_t shared_bytes_ = 0;
  std::size_t shared_growth_ = 0;
  TakePiece take_piece_;
  std::size_t block_growth_ = 0;
  ExampleWords words_;
};

}  // namespace holdall::detail
