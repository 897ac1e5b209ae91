// Internal: the marks of an interprocess CPU event, in memory that processes share.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "holdall/device/cpu/mark.h"

namespace holdall::detail {

/// The memory has no name in the file system, so it goes away however its processes end.
class SharedMarks : public std::enable_shared_from_this<SharedMarks> {
 public:
  SharedMarks();
  explicit SharedMarks(std::string_view handle);
  ~SharedMarks();
  SharedMarks(const SharedMarks&) = delete;
  SharedMarks& operator=(const SharedMarks&) = delete;

  /// A new mark, which this process must reach.
  std::shared_ptr<Mark> add();
  /// The last that any process added, or null.
  std::shared_ptr<Mark> latest();
  std::string handle() const;

  struct Page;

 private:
  void map();

  std::uint64_t token_ = 0;
  int descriptor_ = -1;
  Page* page_ = nullptr;
  int rank_;
};

}  // namespace holdall::detail
