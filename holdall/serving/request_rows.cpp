#include "holdall/serving/request_rows.h"

#include <fmt/core.h>

#include <utility>

#include "holdall/base/fail.h"
#include "holdall/base/text.h"
#include "holdall/data/values/lists.h"
#include "holdall/serving/count_marks.h"

namespace holdall::detail {
namespace {

// Together they stay well within a core's own working memory.
constexpr std::size_t kMostBlockGrowth = WorkingMemory::kCoreBytes / 4;
constexpr std::int64_t kMostRepeats = 4;
constexpr std::size_t kWordsOfPiece = std::size_t{1} << 18;

}  // namespace

std::size_t RequestRows::most_items(const Value& value) {
  // A short list is not worth counting: an item and its mark take two bytes.
  if (value.bytes.size() < 256) return value.bytes.size() / 2 + 1;
  std::size_t items = 1 + count_marks(value.bytes, kListMarks);
  if (value.type != ValueType::list) return items;
  for (std::string_view rest = value.bytes; !rest.empty(); take_item(rest)) ++items;
  return items;
}

void RequestRows::share(std::size_t column, Value value) {
  const std::string& name = model.columns[column].name;
  memory.add(value.bytes.size());
  if (is_shared(column)) fail("{} is given twice", place_of_shared(name));
  shared_[column] = {name, value.type, std::string(value.bytes)};
  ++shared_cells_;
  shared_bytes_ += std::ssize(value.bytes);
  shared_growth_ += growth_of(column, value);
}

void RequestRows::refuse_shared(std::size_t column) const {
  fail("{} is also among the shared cells", place_of(model.columns[column].name));
}

void RequestRows::end_row() {
  if (row() >= options_.max_request_rows) {
    throw Refusal(Status::too_large,
                  fmt::format("rows has more than {} items, which is the limit serve.max_request_rows",
                              format_count(options_.max_request_rows)));
  }
  grow(shared_growth_);
  // A small request could otherwise keep a core busy for hours.
  if (shared_bytes_ * (row() + 1) / kMostRepeats > options_.max_request_bytes) {
    throw Refusal(
        Status::too_large,
        fmt::format("the shared cells times the rows are more than {} times serve.max_request_bytes",
                    kMostRepeats));
  }
  rows_.end_row();
  if (rows_.is_full() || block_growth_ >= kMostBlockGrowth) encode_rows();
}

EncodedBlock RequestRows::encode(const ColumnBlock& block) {
  const InferenceModel& inference = model.state->inference;
  try {
    return encode_block(inference.encoder, model.requests, block, false, *inference.watch, &tally);
  } catch (const ValueError& error) {
    // The encoder finds a bad shared cell in the first row.
    const std::string_view text = error.what();
    for (const std::optional<SharedCell>& cell : shared_) {
      if (!cell) continue;
      if (const std::string place = model.requests.info.place(0, cell->column); text.starts_with(place))
        fail("{}{}", place_of_shared(cell->column), text.substr(place.size()));
    }
    throw;
  }
}

void RequestRows::encode_rows() {
  InputWatch& watch = *model.state->inference.watch;
  ColumnBlock rows = rows_.take();
  // As one value for all rows, a shared cell is read and looked up once.
  for (std::size_t column = 0; column < shared_.size() && rows.rows() != 0; ++column) {
    if (const std::optional<SharedCell>& cell = shared_[column])
      rows.columns[column] = constant_column(cell->value(), rows.rows());
  }
  EncodedBlock block = encode(rows);
  for (const ColumnWarning& warning : block.warnings) watch.warnings.give(warning);
  if (words_.empty()) {
    words_.swap(block.words);
  } else {
    words_.insert(words_.end(), block.words.begin(), block.words.end());
  }
  if (words_.size() >= kWordsOfPiece) take_piece_(std::exchange(words_, {}));
  memory.remove(std::exchange(block_growth_, 0));
}

ExampleWords RequestRows::finish() {
  encode_rows();
  return std::move(words_);
}

}  // namespace holdall::detail
