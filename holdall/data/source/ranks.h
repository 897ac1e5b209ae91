// Internal: splitting input files among ranks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "holdall/data/options.h"
#include "holdall/distributed/process_group.h"

namespace holdall::detail {

/// Every rank reads all of the text, as a record's start can be found only from the file's. With n ranks,
/// each parses every n-th block.
class BlockShare {
 public:
  BlockShare(distributed::ProcessGroup group, const Paths& files);

  /// Whether the next block is this rank's.
  bool takes(std::string_view text);
  /// A collective. Throws ValueError if the ranks have read different text.
  void verify() const;

 private:
  distributed::ProcessGroup group_;
  std::string first_file_;
  std::int64_t blocks_ = 0;
  std::string digest_;
};

/// Several ranks cannot each read all of a pipe.
void refuse_pipes(const distributed::ProcessGroup& group, const Paths& files);

}  // namespace holdall::detail
