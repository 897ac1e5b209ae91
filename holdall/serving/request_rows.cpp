#include "holdall/serving/request_rows.h"

#include <fmt/core.h>

#include <utility>

#include "holdall/base/text.h"
#include "holdall/data/values/lists.h"
#include "holdall/serving/count_marks.h"

namespace holdall::detail {
namespace {

// Together they stay well within a core's own working memory.
constexpr std::size_t kMostBlockGrowth = WorkingMemory::kCoreBytes / 4;
constexpr std::size_t kWordsOfPiece = std::size_t{1} << 18;

}  // namespace

std::size_t RequestRows::most_items(Value value) {
  // A short list is not worth counting: an item and its mark take two bytes.
  if (value.bytes.size() < 256) return value.bytes.size() / 2 + 1;
  std::size_t items = 1 + count_marks(value.bytes, kListMarks);
  if (value.type != ValueType::list) return items;
  for (std::string_view rest = value.bytes; !rest.empty(); take_item(rest)) ++items;
  return items;
}

void RequestRows::end_row() {
  if (row() == max_rows_) {
    throw Refusal(Status::too_large,
                  fmt::format("rows has more than {} items, which is the limit serve.max_request_rows",
                              format_count(max_rows_)));
  }
  rows_.end_row();
  if (rows_.is_full() || block_growth_ >= kMostBlockGrowth) encode_rows();
}

void RequestRows::encode_rows() {
  InputWatch& watch = *model.state->inference.watch;
  EncodedBlock block =
      encode_block(model.state->inference.encoder, model.requests, rows_.take(), false, watch);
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
  InputWatch& watch = *model.state->inference.watch;
  watch.warn(model.state->inference.id_file());
  return std::move(words_);
}

}  // namespace holdall::detail
