// Internal: a request's rows to examples. A cell is text, and means what it would in a file.
#pragma once

#include "holdall/base/error.h"
#include "holdall/serving/endpoint.h"
#include "holdall/serving/served_model.h"

namespace holdall::detail {

/// A request that is not the client's mistake alone. Those are ValueError.
struct Refusal : Error {
  Refusal(Status its_status, const std::string& text) : Error(text), status(its_status) {}
  Status status;
};

class RowEncoder {
 public:
  RowEncoder(const ServedModel& its_model, std::int64_t max_rows) : model(its_model), max_rows_(max_rows) {}

  /// `cells` has one for each feature. Throws ValueError that names the row and the column.
  void add(std::span<const std::string_view> cells);
  /// How the training data wrote true or false in this feature's column.
  std::string_view spelling_of(std::size_t feature, bool value) const;
  /// Such as `rows[3]["age"]`, for the row that is being added.
  std::string place_of(std::string_view column) const;

  const ServedModel& model;
  std::int64_t rows = 0;
  std::vector<std::uint32_t> words;

 private:
  void push_libfm(const Column& column, std::string_view text);

  std::int64_t max_rows_;
  std::vector<std::uint64_t> raw_;
};

}  // namespace holdall::detail
