#pragma once

#include <stdexcept>
#include <string>

namespace holdall {

/// The base of everything that Holdall throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad argument, setting or input file.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An id or offset outside its range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// A wait passed its time limit.
class TimeoutError : public Error {
 public:
  using Error::Error;
};

/// Another rank failed, left or cannot be reached.
class PeerError : public Error {
 public:
  using Error::Error;
};

/// A system call on a file failed. The message is `action`, then the system's reason.
class IoError : public Error {
 public:
  IoError(const std::string& action, int error_number);

  int error_number() const { return error_number_; }

 private:
  int error_number_;
};

}  // namespace holdall
