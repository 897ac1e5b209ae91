#include "holdall/data/source/ranks.h"

#include <utility>

#include "holdall/base/fail.h"
#include "holdall/data/source/inputs.h"
#include "holdall/distributed/exchange.h"
#include "holdall/io/checksum.h"
#include "holdall/io/file.h"

namespace holdall::detail {

void refuse_pipes(const distributed::ProcessGroup& group, const Paths& files) {
  for (const auto& path : files) {
    std::error_code ignored;
    if (group.size() > 1 && (path == kStandardInput || std::filesystem::is_other(path, ignored)))
      fail("{} is a pipe or a device, and each of {} ranks must read all of it; save it to a file",
           display(path), group.size());
  }
}

BlockShare::BlockShare(distributed::ProcessGroup group, const Paths& files)
    : group_(std::move(group)), first_file_(files.empty() ? "no file" : display(files.front())) {
  refuse_pipes(group_, files);
}

bool BlockShare::takes(std::string_view text) {
  if (group_.size() == 1) return true;
  digest_ = text_checksum(digest_ + text_checksum(text));
  return blocks_++ % group_.size() == group_.rank();
}

void BlockShare::verify() const {
  const std::vector<std::string> digests = gather_texts(group_, "compare_files()", digest_);
  for (int rank = 1; rank < group_.size(); ++rank) {
    if (digests[rank] == digests.front()) continue;
    fail(
        "rank {} and rank {} read different data, here from {}; give every rank the same files, which they "
        "then split",
        group_.ranks().front(), group_.ranks()[rank], first_file_);
  }
}

}  // namespace holdall::detail
