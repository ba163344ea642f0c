#include "cli/common/login.h"

#include <unistd.h>

#include "base/files.h"
#include "cli/common/output.h"

namespace rdmacg::cli {

std::string login_user() {
  if (const char* relayed = std::getenv(kLoginVariable)) return from_bytes(relayed);
  // A process that no login has started has (uid_t) -1.
  const uid_t login = parse_number<uid_t>(read_value("/proc/self/loginuid")).value_or(-1);
  if (login != 0 && login != static_cast<uid_t>(-1)) return user_name(login);
  const char* before_sudo = std::getenv("SUDO_USER");
  return before_sudo != nullptr ? from_bytes(before_sudo) : user_name(getuid());
}

}  // namespace rdmacg::cli
