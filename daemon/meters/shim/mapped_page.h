#pragma once

#include <memory>

#include "host/process.h"
#include "protocol/account_page.h"

namespace rdmacg::daemon {

// The daemon's view of a job's account page.
class MappedPage {
 public:
  // `location` is below the process's /proc folder, such as "fd/4".
  static Result<MappedPage> open(const host::Process& holder, const std::string& location, std::uint64_t id);

  // A page of our own, for a context whose job no longer has one.
  static Result<MappedPage> make_blank();

  AccountPage* operator->() const { return page_.get(); }

 private:
  struct Unmap {
    void operator()(AccountPage* page) const;
  };

  explicit MappedPage(AccountPage* page) : page_(page) {}

  std::unique_ptr<AccountPage, Unmap> page_;
};

// /proc/self/fd, kept open to shorten lookups. For one thread only.
int own_descriptors();

// Text that a job wrote, which may lack its NUL.
template <std::size_t Size>
std::string copy_text(const std::array<char, Size>& field) {
  const std::array<char, Size> copy = field;  // it can change while we read
  return {copy.data(), strnlen(copy.data(), Size)};
}

}  // namespace rdmacg::daemon
